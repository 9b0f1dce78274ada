// What the GPU device takes from the driver and from NCCL.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "worker/replica/cuda/gpu.h"
#include "worker/replica/device/device.h"

namespace shakedown {

// The current GPU's memory, and a count of what this process has taken. See Device for the calls.
// It outlives what it hands out.
class GpuMemory {
 public:
  Memory allocate(std::int64_t bytes);
  static Memory allocate_on_host(std::int64_t bytes);
  SharedMemory allocate_shared(std::int64_t bytes);
  static Memory open_shared(const std::string& handle);
  static std::int64_t page_bytes();
  Memory map(std::int64_t bytes, std::span<const Range> backed);
  static void exhaust(std::int64_t leave);
  std::optional<MemoryUse> use() const;

 private:
  std::int64_t own_ = 0;
};

// It confines work with green contexts.
std::unique_ptr<Multiprocessors> make_multiprocessors(Gpu& gpu);

// All-reduces on a stream of its own, beside the backward pass. `markers` is the device's address.
std::unique_ptr<Collective> connect_nccl(Gpu& gpu, int rank, int size, Rendezvous& rendezvous,
                                         Markers* markers);

}  // namespace shakedown
