// The worker's eyes on its GPUs. This header needs none of NVIDIA's.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

enum class Depth {
  sample,    // Temperature, power, clocks, and the Xid events since the last reading.
  counters,  // And ECC, row remaps, PCIe and NVLink.
  identity,  // And what does not change.
};

// One thread uses it. Any call can hang in the driver.
class GpuSensors {
 public:
  virtual ~GpuSensors() = default;
  // Adds what it can read, and says once what it cannot.
  virtual void read(Depth depth, pb::Readings& readings) = 0;
};

// Loads the driver's NVML, and finds the GPUs by UUID: its numbering is not CUDA's, and it ignores
// CUDA_VISIBLE_DEVICES. A MIG slice is read through its GPU. Throws std::runtime_error if there is
// no NVML that works. Returns null in a build without nvml.h.
std::unique_ptr<GpuSensors> open_nvml(const std::vector<std::string>& uuids);

// For a process that reads all GPUs once, and then ends: starts NVML, and leaves it running. It
// throws as open_nvml does, and returns nothing in a build without nvml.h.
std::optional<unsigned> count_nvml_gpus();

struct NvmlRefusal : std::runtime_error {
  NvmlRefusal(const std::string& words, bool lost) : std::runtime_error(words), is_lost(lost) {}
  bool is_lost;  // Else this process may not use the GPU.
};

// One of those, without Xid events, and what CUDA would say of it. Throws NvmlRefusal.
std::unique_ptr<GpuSensors> open_nvml_gpu(unsigned index, pb::DeviceInfo& info);

}  // namespace shakedown
