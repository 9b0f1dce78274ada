// What a health check's Hello means beyond that of a run. Its slots are whole GPUs, with NVML's
// numbers, and `limits.is_slice` if MIG is on. A GPU's first reading has its counters, and each
// further one a later sample. `device_errors` are the GPUs that NVML has lost.
#pragma once

namespace shakedown {

// A slowdown is a fault once it has lasted for this many samples, of which a second has two.
inline constexpr int kLastingCheckSamples = 6;

// A key of DeviceInfo.libraries: how an RDMA adapter reaches the GPU's memory. Absent if unknown.
inline constexpr const char* kRdmaRoute = "rdma";
inline constexpr const char* kRdmaByPeerMemory = "peer memory";
inline constexpr const char* kRdmaThroughHost = "through the host";
inline constexpr const char* kRdmaTurnedOff = "off";

}  // namespace shakedown
