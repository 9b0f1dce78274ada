// The error counters of NVLinks, by DCGM's limits.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

void judge_nvlink_errors(const GpuView& gpu, Symptoms& symptoms) {
  using Link = pb::GpuCounters::NvLink;
  constexpr double kTooManyCorrectedASecond = 100;
  const auto& before = gpu.health().before().nvlinks();
  for (const Link& now : gpu.health().after().nvlinks()) {
    const auto then = std::ranges::find(before, now.link(), &Link::link);
    if (then == before.end()) continue;
    const auto add = [&](F::Severity severity, const std::string& what) {
      SymptomPlace place = at_gpu(gpu);
      place.parts.front() += fmt::format(" NVLink {}", now.link());
      symptoms.add(place, {F::NVLINK, severity, severity == F::ERROR ? F::RESET : F::RETEST,
                           fmt::format("NVLink {} of GPU {} {} in the run", now.link(),
                                       gpu.info().index(), what),
                           kServiceNvlink, Symptom::Follows::a_lost_gpu});
    };
    if (rise(then->has_recoveries(), then->recoveries(), now.recoveries()) > 0)
      add(F::ERROR, "had to be retrained");
    if (const auto count = rise(then->has_replays(), then->replays(), now.replays()))
      add(F::ERROR, "had " + counted(count, "replay"));
    if (const auto count = rise(then->has_uncorrected_errors(), then->uncorrected_errors(),
                                now.uncorrected_errors()))
      add(F::ERROR, "had " + counted(count, "uncorrected error"));
    const auto corrected =
        rise(then->has_corrected_errors(), then->corrected_errors(), now.corrected_errors());
    if (corrected < kManyCorrected) continue;
    const auto rate = gpu.state->nvlink_error_rates.find(now.link());
    const bool is_noisy =
        rate != gpu.state->nvlink_error_rates.end() && rate->second >= kTooManyCorrectedASecond;
    add(is_noisy ? F::ERROR : F::WARNING, "corrected " + counted(corrected, "error"));
  }
}

}  // namespace

void health_rules::nvlink_errors(const HealthContext& context, Symptoms& symptoms) {
  for (const GpuView& gpu : context.gpus()) judge_nvlink_errors(gpu, symptoms);
}

}  // namespace shakedown
