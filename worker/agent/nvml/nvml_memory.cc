// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#include "worker/agent/nvml/nvml_device.h"

namespace shakedown {
namespace {

struct SramStatus {
  unsigned version;
  std::array<unsigned long long, 11> counts;
  unsigned threshold_exceeded;
};

struct UnrepairableStatus {
  unsigned version;
  unsigned unrepairable;
};

struct RepairStatus {
  unsigned version;
  unsigned channel_pending;
  unsigned cluster_pending;
};

void read_ecc(NvmlDevice& gpu, pb::GpuCounters& counters) {
  nvmlEnableState_t mode{};
  nvmlEnableState_t pending{};
  if (gpu.has("ECC mode", NVML(gpu, nvmlDeviceGetEccMode, &mode, &pending)))
    counters.set_ecc_enabled(mode == NVML_FEATURE_ENABLED);
  if (NVML(gpu, nvmlDeviceGetDefaultEccMode, &mode) == NVML_SUCCESS)
    counters.set_ecc_enabled_by_default(mode == NVML_FEATURE_ENABLED);
  unsigned long long count = 0;
  const auto read = [&](nvmlMemoryErrorType_t type) {
    return gpu.succeeded("ECC counters",
                         NVML(gpu, nvmlDeviceGetTotalEccErrors, type, NVML_VOLATILE_ECC, &count));
  };
  if (read(NVML_MEMORY_ERROR_TYPE_CORRECTED)) counters.set_ecc_corrected(count);
  if (read(NVML_MEMORY_ERROR_TYPE_UNCORRECTED)) counters.set_ecc_uncorrected(count);
}

// GPUs before Ampere retire pages, and later ones remap rows.
void read_spares(NvmlDevice& gpu, pb::GpuCounters& counters) {
  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  nvmlEnableState_t retiring{};
  const nvmlReturn_t status =
      NVML(gpu, nvmlDeviceGetRemappedRows, &corrected, &uncorrected, &pending, &failed);
  if ((status == NVML_ERROR_FUNCTION_NOT_FOUND || status == NVML_ERROR_NOT_SUPPORTED) &&
      NVML(gpu, nvmlDeviceGetRetiredPagesPendingStatus, &retiring) == NVML_SUCCESS) {
    counters.set_remap_pending(retiring == NVML_FEATURE_ENABLED);
    const auto [single, twofold] =
        gpu.read_fields(0, NVML_FI_DEV_RETIRED_SBE, NVML_FI_DEV_RETIRED_DBE);
    if (gpu.succeeded("Retired pages", single.status) &&
        gpu.succeeded("Retired pages", twofold.status)) {
      counters.set_retired_pages(single.value.value_or(0) + twofold.value.value_or(0));
      counters.set_double_bit_retired_pages(twofold.value.value_or(0));
    }
  } else if (gpu.succeeded("Row remaps", status)) {
    counters.set_remapped_rows(corrected + uncorrected);
    counters.set_uncorrectable_rows(uncorrected);
    counters.set_remap_pending(pending != 0);
    counters.set_remap_failed(failed != 0);
  }
}

void read_repairs(NvmlDevice& gpu, pb::GpuCounters& counters) {
  SramStatus sram{};
  if (gpu.has("SRAM error threshold", gpu.fill("nvmlDeviceGetSramEccErrorStatus", 1, sram)))
    counters.set_sram_threshold_exceeded(sram.threshold_exceeded != 0);
  UnrepairableStatus memory{};
  nvmlReturn_t status = gpu.fill("nvmlDeviceGetUnrepairableMemoryFlag", 1, memory);
  if (status == NVML_ERROR_FUNCTION_NOT_FOUND)
    status = gpu.fill("nvmlDeviceGetUnrepairableMemoryFlag_v1", 1, memory);
  if (gpu.has("Unrepairable memory", status))
    counters.set_unrepairable_memory(memory.unrepairable != 0);
  RepairStatus repair{};
  if (gpu.fill("nvmlDeviceGetRepairStatus", 1, repair) == NVML_SUCCESS &&
      (repair.channel_pending != 0 || repair.cluster_pending != 0))
    counters.set_remap_pending(true);
}

}  // namespace

void read_memory_health(NvmlDevice& gpu, pb::GpuCounters& counters) {
  read_ecc(gpu, counters);
  read_spares(gpu, counters);
  read_repairs(gpu, counters);
}

}  // namespace shakedown
