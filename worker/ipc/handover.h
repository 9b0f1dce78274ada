// How a worker starts a replica program:
//
//   shakedown-replica-BACKEND DEVICE ADDRESS REPLICAS_ON_HOST
//   shakedown-replica-BACKEND --list-devices
//   shakedown-replica-cuda --versions
//
// ADDRESS is the one at which the other hosts reach this one.
#pragma once

#include <array>
#include <csignal>

namespace shakedown {

inline constexpr int kChannelDescriptor = 3;
inline constexpr int kRecorderDescriptor = 4;
inline constexpr const char* kListDevicesFlag = "--list-devices";
inline constexpr const char* kVersionsFlag = "--versions";

// Slurm and systemd signal every process of a job at once. A replica starts with these blocked, and
// dies of one only when its worker has had the time to say that it was told to end.
inline constexpr std::array kDeferredSignals = {SIGTERM, SIGINT, SIGHUP};

}  // namespace shakedown
