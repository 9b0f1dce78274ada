#include "worker/replica/session/trainer.h"

#include <fmt/format.h>

#include <set>
#include <stdexcept>

#include "base/mix.h"
#include "worker/replica/reference/comparison.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

Graph graph_of(const pb::Prepare& request) {
  Graph graph = build_graph(request.train(), {request.replica(), request.replicas()});
  const pb::Sharding& given = request.sharding();
  const Sharding sharding = request.has_sharding() ? Sharding{given.replicas(), given.shards(),
                                                              given.experts(), given.host()}
                                                   : graph.sharding;
  return distribute(std::move(graph), sharding);
}

}  // namespace

Trainer::Trainer(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt)
    : TrialPart(device, request),
      runner_(device, graph_of(request), role().rank, attempt),
      reduction_{.replicas = role().replicas} {}

pb::Prepared Trainer::run_alone(const pb::Prepare& request) {
  runner_.device().algorithms = {{request.algorithms().begin(), request.algorithms().end()}};
  pb::Prepared prepared;
  const std::int64_t parameters = runner_.plan().parameter_count;
  const Memory largest = runner_.device().allocate(8 * parameters);
  const TensorView gradients{largest.get(), DType::f64, parameters};
  *prepared.mutable_reference() = compare_step(request, gradients);
  if (prepared.reference().error() > 1) {
    prepared.set_reference_repeats(compare_step(request, gradients).SerializeAsString() ==
                                   prepared.reference().SerializeAsString());
  }
  for (const double one : read_values(runner_.device(), gradients))
    prepared.add_largest_gradients(one);
  if (request.time_algorithms()) {
    for (const auto& [product, seconds] : runner_.time_algorithms(seed()))
      (*prepared.mutable_algorithm_times())[product].mutable_seconds()->Add(seconds.begin(),
                                                                            seconds.end());
  }

  const Graph& graph = runner_.graph();
  std::string text = is_packed(graph, role().rank) ? ", packed parameters" : "";
  if (graph.global_batch > 0) text += fmt::format(", batch {}", graph.batch);
  prepared.set_signature(
      fmt::format("{}, algorithms {:016x}", text, hash_text(runner_.algorithms())));
  return prepared;
}

pb::Comparison Trainer::compare_step(const pb::Prepare& request, TensorView largest_gradients) {
  Device& device = runner_.device();
  device.clear(largest_gradients.data, 8 * largest_gradients.elements);
  Reference reference(runner_, derive(seed(), role().rank));
  run_step({seed(), 0, role().rank}, request.faults(), [&](const Stage& stage) {
    if (request.reference()) reference.compare(stage);
    if (stage.action != Action::quantize) return;
    for (const ParameterTensors& parameter : runner_.plan().layers[stage.node].parameters) {
      device.engine().find_largest(runner_.view(parameter.gradient),
                                   largest_gradients.as<std::uint64_t>() + parameter.index);
    }
  });
  return reference.result();
}

void Trainer::connect(const pb::Connect& request, Rendezvous& rendezvous) {
  if (request.gradient_scales_size() != runner_.plan().parameter_count) {
    throw std::invalid_argument("the coordinator's scales do not match the model's parameters");
  }
  runner_.device().algorithms.chosen.insert(request.algorithms().begin(),
                                            request.algorithms().end());
  reduction_.scales.assign(request.gradient_scales().begin(), request.gradient_scales().end());
  const Sharding& sharding = runner_.graph().sharding;
  if (sharding.replicas != role().replicas) return;
  reduction_.collective = &join(rendezvous);
  std::set<RankGroup> groups;
  for (const Bucket& bucket : runner_.plan().buckets) groups.insert(sharding.group(bucket.peers));
  for (const RankGroup group : groups) reduction_.collective->add_group(group, rendezvous);
}

pb::Comparison Trainer::compare_element(int probe, Index element) {
  Reference reference(runner_, seed());
  reference.compare_element(probe, element);
  return reference.result();
}

// It is linear in each parameter's digest, so that those of the shards add up.
std::uint64_t Trainer::weights_digest(std::span<const std::uint64_t> results) const {
  std::uint64_t digest = 0;
  for (const LayerTensors& layer : runner_.plan().layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      if (parameter.weights_probe >= 0)
        digest += (mix(parameter.index) | 1) * results[parameter.weights_probe];
    }
  }
  return digest;
}

void Trainer::summarise(std::uint32_t /*step*/, std::span<const std::uint64_t> results,
                        pb::StepFacts& facts) const {
  for (int index = 0; const Bucket& bucket : runner_.plan().buckets) {
    pb::StepFacts::Bucket& sums = *facts.add_buckets();
    sums.set_input_checksum(static_cast<std::uint32_t>(results[bucket.input_checksum]));
    sums.set_output_checksum(static_cast<std::uint32_t>(results[bucket.output_checksum]));
    sums.set_output_digest(results[bucket.output_digest]);
    sums.set_input_changed(static_cast<std::uint32_t>(results[bucket.input_checksum_after]) !=
                           sums.input_checksum());
    sums.set_beyond_bound(results[runner_.word_of(index++, kBeyondBound)] > 0);
  }
  runner_.add_times(results, facts);
  if (runner_.graph().is_sharded() || role().rank == 0) facts.set_weights(weights_digest(results));
  const auto counters = results.subspan(runner_.plan().probes.size());
  facts.set_nonzero_gradients(counters[kNonzero]);
  facts.set_clamped_gradients(counters[kClamped]);
  facts.set_non_finite_gradients(counters[kNonFinite]);
}

}  // namespace shakedown
