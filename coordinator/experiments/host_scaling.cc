#include "coordinator/experiments/host_scaling.h"

#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr Seconds kLongestOnOneHost = 20s;

// Operations and not tokens, because a host can have room for fewer layers.
std::optional<double> tflops_in(const TrialResult& result) {
  const auto& measurements = result.figures.measurements;
  const auto found = std::ranges::find(measurements, kTflops, &pb::Measurement::metric);
  if (!result.completed || found == measurements.end() || found->value() <= 0) return std::nullopt;
  return found->value();
}

}  // namespace

bool measures_scaling(const pb::Workload& workload, const Graph& graph, const Members& members) {
  return graph.is_sharded() && workload.groups() == pb::Workload::ALL &&
         by_host(members).size() > 1;
}

std::optional<double> measure_scaling(const ExperimentTools& with,
                                      const TrialRunner::Ended& whole) {
  const std::optional<double> together = tflops_in(whole.result);
  if (!together || with.observer.interruption() || !with.builder.are_fit(whole.spec.members))
    return std::nullopt;
  const auto specs = mapped(by_host(whole.spec.members), [&](const Members& host) {
    TrialSpec spec = as_experiment(whole);
    spec.members = host;
    spec.experiment = "each host by itself";
    spec.diagnose = whole.spec.diagnose;
    spec.duration = std::min(kLongestOnOneHost, whole.result.running / 3);
    set_rounds(spec, whole.result.judged_rounds);
    return spec;
  });
  std::vector<double> alone;
  for (std::size_t host = 0; const TrialResult& result : with.experiments.run(specs)) {
    if (!lacked_room(specs[host++], result)) with.builder.add(result.findings);
    if (const std::optional<double> tflops = tflops_in(result)) alone.push_back(*tflops);
  }
  if (alone.empty()) return std::nullopt;
  return 100 * *together / median(alone, Middle::upper);
}

}  // namespace shakedown
