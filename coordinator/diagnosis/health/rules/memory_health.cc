#include "base/text.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

// DCGM's limits.
constexpr std::uint32_t kTooManyRetiredPages = 63;
constexpr std::uint32_t kTooManyUncorrectableRows = 512;

void judge_wear(const GpuView& gpu, const pb::GpuCounters& counters, Symptoms& symptoms) {
  const auto replace = [&](const std::string& what) {
    symptoms.add(at_gpu(gpu), {F::ECC, F::ERROR, F::REPLACE, what,
                               "Take the GPU out of service, and have it replaced."});
  };
  if (counters.remap_failed()) replace("a row of memory could not be remapped");
  if (counters.unrepairable_memory()) replace("some of its memory cannot be repaired");
  if (counters.sram_threshold_exceeded())
    replace("its SRAM has had more uncorrectable errors than NVIDIA allows");
  if (counters.retired_pages() >= kTooManyRetiredPages)
    replace(counted(counters.retired_pages(), "page") + " of memory are retired");
  if (counters.uncorrectable_rows() >= kTooManyUncorrectableRows)
    replace(counted(counters.uncorrectable_rows(), "row") + " had uncorrectable errors");
  if (counters.inforom_corrupt()) {
    symptoms.add(at_gpu(gpu),
                 {F::ECC, F::ERROR, F::RESET, "its InfoROM, which lists its bad memory, is corrupt",
                  "Reset the GPU. If the fault remains, ask its vendor to repair the InfoROM."});
  }
  if (counters.remap_pending()) {
    symptoms.add(at_gpu(gpu), {F::ECC, F::ERROR, F::RESET,
                               "bad memory stays in use until the next reset", kResetTheGpu});
  }
}

void judge_ecc_errors(const GpuView& gpu, const RunState& run, Symptoms& symptoms) {
  const pb::GpuCounters& before = gpu.health().before();
  const pb::GpuCounters& after = gpu.health().after();
  const auto uncorrectable = [&](std::int64_t count, const char* when) {
    if (count == 0) return;
    symptoms.add(at_gpu(gpu), {F::ECC, F::ERROR, F::RESET,
                               counted(count, "uncorrectable memory error") + when, kResetTheGpu});
  };
  uncorrectable(rise(true, before.ecc_uncorrected(), after.ecc_uncorrected()),
                before.has_ecc_uncorrected() ? " in the run" : " since the driver was loaded");
  uncorrectable(rise(true, 0, before.ecc_uncorrected()),
                run.is_check ? " since the driver was loaded" : " before the run");
  const auto corrected =
      rise(before.has_ecc_corrected(), before.ecc_corrected(), after.ecc_corrected());
  if (corrected >= kManyCorrected) {
    symptoms.add(at_gpu(gpu), {F::ECC, F::WARNING, F::RETEST,
                               counted(corrected, "corrected memory error") + " in the run",
                               "Watch this GPU, and test it with `shakedown run burn-in`."});
  }
}

}  // namespace

void health_rules::memory_health(const HealthContext& context, Symptoms& symptoms) {
  for (const GpuView& gpu : context.gpus()) {
    judge_wear(gpu, gpu.health().before(), symptoms);
    judge_wear(gpu, gpu.health().after(), symptoms);
    judge_ecc_errors(gpu, context.run, symptoms);
  }
}

}  // namespace shakedown
