// How a worker starts a replica program:
//
//   shakedown-replica-BACKEND DEVICE ADDRESS REPLICAS_ON_HOST
//   shakedown-replica-BACKEND --list-devices
//
// ADDRESS is the one at which the other hosts reach this one.
#pragma once

namespace shakedown {

inline constexpr int kChannelDescriptor = 3;
inline constexpr int kRecorderDescriptor = 4;
inline constexpr const char* kListDevicesFlag = "--list-devices";

}  // namespace shakedown
