#include "worker/replica/session/trainer.h"

#include <fmt/format.h>

#include <stdexcept>

#include "base/mix.h"
#include "worker/replica/reference/comparison.h"

namespace shakedown {

Trainer::Trainer(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt)
    : TrialPart(device, request),
      runner_(device, build_graph(request.train(), role()), role().rank, attempt),
      reduction_{.replicas = role().replicas} {}

pb::Prepared Trainer::run_alone(const pb::Prepare& request) {
  runner_.device().algorithms = {{request.algorithms().begin(), request.algorithms().end()}};
  pb::Prepared prepared;
  *prepared.mutable_reference() = compare_step(request);
  if (prepared.reference().error() > 1) {
    prepared.set_reference_repeats(compare_step(request).SerializeAsString() ==
                                   prepared.reference().SerializeAsString());
  }
  for (const double largest : largest_gradients()) prepared.add_largest_gradients(largest);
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

pb::Comparison Trainer::compare_step(const pb::Prepare& request) {
  Reference reference(runner_, derive(seed(), role().rank));
  run_step({seed(), 0, role().rank}, request.faults(), [&](const Stage& stage) {
    if (request.reference()) reference.compare(stage);
  });
  return reference.result();
}

std::vector<double> Trainer::largest_gradients() const {
  Device& device = runner_.device();
  const std::int64_t count = runner_.plan().parameter_count;
  const Memory found = device.allocate(8 * count);
  device.clear(found.get(), 8 * count);
  for (const LayerTensors& layer : runner_.plan().layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      device.engine().find_largest(runner_.view(parameter.gradient),
                                   reinterpret_cast<std::uint64_t*>(found.get()) + parameter.index);
    }
  }
  return read_values(device, {found.get(), DType::f64, count});
}

void Trainer::connect(const pb::Connect& request, Rendezvous& rendezvous) {
  if (request.gradient_scales_size() != runner_.plan().parameter_count) {
    throw std::invalid_argument("the coordinator's scales do not match the model's parameters");
  }
  runner_.device().algorithms.chosen.insert(request.algorithms().begin(),
                                            request.algorithms().end());
  reduction_.collective = &join(rendezvous);
  reduction_.scales.assign(request.gradient_scales().begin(), request.gradient_scales().end());
}

pb::Comparison Trainer::compare_element(int probe, Index element) {
  Reference reference(runner_, seed());
  reference.compare_element(probe, element);
  return reference.result();
}

void Trainer::summarise(std::uint32_t /*step*/, std::span<const std::uint64_t> results,
                        pb::StepFacts& facts) const {
  for (const Bucket& bucket : runner_.plan().buckets) {
    pb::StepFacts::Bucket& sums = *facts.add_buckets();
    sums.set_input_checksum(static_cast<std::uint32_t>(results[bucket.input_checksum]));
    sums.set_output_checksum(static_cast<std::uint32_t>(results[bucket.output_checksum]));
    sums.set_output_digest(results[bucket.output_digest]);
    sums.set_input_changed(static_cast<std::uint32_t>(results[bucket.input_checksum_after]) !=
                           sums.input_checksum());
  }
  const auto counters = results.subspan(runner_.plan().probes.size());
  facts.set_nonzero_gradients(counters[kNonzero]);
  facts.set_clamped_gradients(counters[kClamped]);
  facts.set_non_finite_gradients(counters[kNonFinite]);
}

}  // namespace shakedown
