// Constants that both ends of the wire rely on.
#pragma once

#include <cstdint>
#include <string_view>

namespace shakedown {

// A round is this many steps from one state, so each shard is computed this many times.
inline constexpr std::uint32_t kStepsPerRound = 3;

// Only whole rounds can be compared.
constexpr std::uint32_t rounds_for(std::uint32_t steps) {
  return (steps + kStepsPerRound - 1) / kStepsPerRound;
}

// A worker can recall the digests of this many of a replica's latest rounds.
inline constexpr std::uint32_t kRememberedRounds = 64;

// How long a worker waits for an answer to a ReachTest.
inline constexpr int kReachTimeoutMs = 500;

// The last words of a replica on the CPU that has touched memory which is not its own.
inline constexpr const char* kIllegalAccessWords = "an illegal memory access on the CPU";

// The status of the error that stands for a process which neither answers nor ends.
inline constexpr const char* kStalledStatus = "STALLED";

// The statuses of a layer that cannot work on its input, and of an unaligned tensor on the CPU.
inline constexpr const char* kShapeStatus = "UNSUPPORTED_SHAPE";
inline constexpr const char* kMisalignedStatus = "BUS_ADRALN";

inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr std::size_t kMaxSpecBytes = 16 << 20;

// The gRPC metadata that carries the run's token.
inline constexpr const char* kTokenKey = "authorization";
inline constexpr const char* kTokenPrefix = "Bearer ";

// The gRPC metadata that names the run which a worker's stream belongs to.
inline constexpr const char* kRunKey = "shakedown-run";

inline constexpr std::uint32_t kMaxReplicasOfAWorker = 64;

inline constexpr const char* kLoopback = "127.0.0.1";
inline constexpr const char* kEveryAddress = "0.0.0.0";

// Each end of a worker's stream pings the other, and gives it up when an answer takes too long.
inline constexpr int kKeepaliveIntervalMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

// The words in which a replica says how NCCL has connected it.
inline constexpr const char* kNetworkPrefix = "NET/";  // Then the name of NCCL's plug-in.
inline constexpr const char* kSockets = "NET/Socket";
inline constexpr const char* kPeerToPeer = "P2P";
inline constexpr const char* kSharedMemory = "SHM";

// These stand beside the transport that they belong to.
inline constexpr const char* kGpuDirect = "GDRDMA";
inline constexpr const char* kNvLinkBetweenHosts = "MNNVL";
inline constexpr const char* kSumsInNvSwitch = "NVLS";

}  // namespace shakedown
