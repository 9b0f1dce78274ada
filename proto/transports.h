// The words in which a replica says how NCCL has connected it.
#pragma once

namespace shakedown {

inline constexpr const char* kNetworkPrefix = "NET/";  // Then the name of NCCL's plug-in.
inline constexpr const char* kSockets = "NET/Socket";
inline constexpr const char* kPeerToPeer = "P2P";
inline constexpr const char* kSharedMemory = "SHM";

// These stand beside the transport that they belong to.
inline constexpr const char* kGpuDirect = "GDRDMA";
inline constexpr const char* kNvLinkBetweenHosts = "MNNVL";
inline constexpr const char* kSumsInNvSwitch = "NVLS";

}  // namespace shakedown
