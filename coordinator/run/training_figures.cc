#include "coordinator/run/training_figures.h"

#include <set>

#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/trial/trial_sharding.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

double step_seconds(const TrialRunner::Ended& trial) {
  return trial.result.running.count() / (trial.result.judged_rounds * kStepsPerRound);
}

// In one sample; 0 if the model's input is no sequence.
std::int64_t count_tokens(const Graph& graph) {
  const Node& input = graph.nodes[0];
  return input.tokens > 0 || input.shape.size() == 2 ? input.shape[0] : 0;
}

// Of all their GPUs together; 0 if that of one is not known.
double peak_of(const Members& members, pb::Train::Precision precision, const Topology& topology) {
  std::set<std::string> devices;
  double total = 0;
  for (const Member& member : members) {
    const double peak = peak_tflops(topology.gpu(member), precision);
    if (peak <= 0) return 0;
    if (devices.insert(member.device).second) total += peak;
  }
  return total;
}

}  // namespace

void add_training_figures(pb::WorkloadResult& result, const std::vector<TrialRunner::Ended>& trials,
                          std::optional<double> scaling_percent, const Topology& topology) {
  const auto& slowest = *std::ranges::max_element(trials, {}, step_seconds);
  const TrialSpec& spec = slowest.spec;
  const Graph& graph = spec.model->graph;
  const auto replicas = static_cast<std::int64_t>(spec.members.size());
  const double samples_a_second =
      static_cast<double>(graph.global_batch > 0 ? graph.global_batch : graph.batch * replicas) /
      step_seconds(slowest);
  if (count_tokens(graph) > 0)
    result.set_tokens_per_second(samples_a_second * static_cast<double>(count_tokens(graph)));
  const pb::Train& train = spec.workload->train();
  if (const double peak = peak_of(spec.members, train.precision(), topology); peak > 0) {
    const double flops = samples_a_second * graph.step_flops() / static_cast<double>(graph.batch);
    result.set_peak_percent(100 * 1e-12 * flops / peak);
  }
  if (replicas > 1) result.set_exposed_ms(1e3 * slowest.result.exposed.count());
  result.set_state_bytes(spec.model->plan.state_bytes);
  if (!graph.is_sharded()) return;

  const StepPlan plan = plan_training(train, count_by_host(spec.members)).second;
  result.set_state_bytes(plan.state_bytes);
  result.set_gathered_bytes(plan.gathered_bytes);
  result.set_shards(spec.sharding.shards);
  result.set_expert_parallel(spec.sharding.experts);
  if (result.has_tokens_per_second())
    *result.add_measurements() = measure(kTokens, result.tokens_per_second(), spec.members);
  if (!scaling_percent) return;
  result.set_scaling_percent(*scaling_percent);
  *result.add_measurements() = measure(kScaling, *scaling_percent, spec.members);
}

}  // namespace shakedown
