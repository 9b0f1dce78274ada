// What a run learns of a GPU from CUDA, and a health check from NVML.
// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#include "worker/agent/nvml/nvml_device.h"

namespace shakedown {
namespace {

// The driver answers with an unknown error for a GPU that has fallen off the bus.
bool means_a_loss(nvmlReturn_t status) {
  return status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED ||
         status == NVML_ERROR_INSUFFICIENT_POWER || status == NVML_ERROR_IRQ_ISSUE ||
         status == NVML_ERROR_UNKNOWN;
}

void read_gpu_limits(const NvmlDevice& gpu, pb::GpuLimits& limits) {
  unsigned value = 0;
  if (NVML(gpu, nvmlDeviceGetMaxClockInfo, NVML_CLOCK_SM, &value) == NVML_SUCCESS)
    limits.set_sm_mhz(value);
  if (NVML(gpu, nvmlDeviceGetMaxClockInfo, NVML_CLOCK_MEM, &value) == NVML_SUCCESS)
    limits.set_memory_mhz(value);
  unsigned pending = 0;
  limits.set_is_slice(NVML(gpu, nvmlDeviceGetMigMode, &value, &pending) == NVML_SUCCESS &&
                      value == NVML_DEVICE_MIG_ENABLE);
}

}  // namespace

void describe_gpu(const NvmlLibrary& library, unsigned index, NvmlDevice& gpu,
                  pb::DeviceInfo& info) {
  std::array<char, 256> text{};
  constexpr unsigned kRoom = text.size() - 1;
  nvmlReturn_t status = NVML(library, nvmlDeviceGetHandleByIndex_v2, index, &gpu.handle);
  if (status == NVML_SUCCESS) status = NVML(gpu, nvmlDeviceGetUUID, text.data(), kRoom);
  if (status != NVML_SUCCESS) throw NvmlRefusal(library.words(status), means_a_loss(status));
  info.set_device(to_utf8(text.data()));
  info.set_index(index);
  if (NVML(gpu, nvmlDeviceGetName, text.data(), kRoom) == NVML_SUCCESS)
    info.set_model(to_utf8(text.data()));
  if (nvmlPciInfo_t pci{}; NVML(gpu, nvmlDeviceGetPciInfo_v3, &pci) == NVML_SUCCESS)
    info.set_pci(address_of(pci));
  int major = 0;
  int minor = 0;
  if (NVML(gpu, nvmlDeviceGetCudaComputeCapability, &major, &minor) == NVML_SUCCESS)
    info.set_architecture(fmt::format("{}.{}", major, minor));
  read_gpu_limits(gpu, *info.mutable_limits());
}

void forget_default_clocks(const NvmlDevice& gpu, pb::GpuSample& sample) {
  constexpr std::uint64_t kApplicationClocks = 2;
  if ((sample.throttle_reasons() & kApplicationClocks) == 0) return;
  const auto is_usual = [&](nvmlClockType_t clock, unsigned mhz) {
    unsigned usual = 0;
    return NVML(gpu, nvmlDeviceGetDefaultApplicationsClock, clock, &usual) == NVML_SUCCESS &&
           mhz >= usual;
  };
  if (is_usual(NVML_CLOCK_SM, sample.sm_mhz()) && is_usual(NVML_CLOCK_MEM, sample.memory_mhz()))
    sample.set_throttle_reasons(sample.throttle_reasons() & ~kApplicationClocks);
}

}  // namespace shakedown
