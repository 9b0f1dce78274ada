#include "worker/replica/step/step_runner.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "base/mix.h"
#include "base/ranges.h"
#include "proto/protocol.h"
#include "worker/replica/ops/optimizer.h"
#include "workloads/graph/expert_parallel.h"
#include "workloads/graph/layer_definition.h"

namespace shakedown {
namespace {

// Probes wait for others only while the L2 cache can hold their tensors.
constexpr std::int64_t kMostQueuedBytes = 16 << 20;

enum class Stream { state, data, unwritten };
enum class Part { parameter, buffer };

// It has no variance. Only a replica's share of a global batch can be that small.
void refuse_a_lone_value(const OpSpec& spec) {
  if (!spec.node.is_batch_norm() || spec.graph.elements(spec.node) > spec.node.shape[0]) return;
  throw DeviceError("shakedown", 0, kShapeStatus,
                    "batch norm needs more than one value for each channel, but this replica has "
                    "one sample of " +
                        format_dims(spec.node.shape),
                    "");
}

Memory copy_to(Device& device, const std::vector<std::int32_t>& numbers) {
  Memory memory = device.allocate(4 * std::ssize(numbers));
  device.copy(memory.get(), numbers.data(), 4 * std::ssize(numbers));
  return memory;
}

}  // namespace

FixedPoint Reduction::format(const ParameterTensors& parameter) const {
  // With this limit the sum over all replicas cannot wrap around.
  return {scales.empty() ? 1.0 : scales[parameter.index],
          static_cast<std::int32_t>(std::numeric_limits<std::int32_t>::max() / replicas)};
}

std::vector<double> read_values(Device& device, TensorView tensor) {
  std::vector<std::byte> stored(tensor.elements * size_of(tensor.type));
  device.copy(stored.data(), tensor.data, std::ssize(stored));
  std::vector<double> values(tensor.elements);
  const auto widen = [&]<DType kType>() {
    for (Index i = 0; i < tensor.elements; ++i)
      values[i] = decode(kType, element_bits(stored.data(), kType, i));
  };
  switch (tensor.type) {
    case DType::f64: widen.operator()<DType::f64>(); break;
    case DType::f32: widen.operator()<DType::f32>(); break;
    case DType::f16: widen.operator()<DType::f16>(); break;
    case DType::bf16: widen.operator()<DType::bf16>(); break;
    case DType::i32: widen.operator()<DType::i32>(); break;
    case DType::f8: widen.operator()<DType::f8>(); break;
    case DType::f8_e5m2: widen.operator()<DType::f8_e5m2>(); break;
    default: throw std::logic_error("no model has such a tensor");
  }
  return values;
}

StepRunner::StepRunner(Device& device, const Graph& model, std::uint32_t replica,
                       std::optional<StageMarker>& marker)
    : StepRunner(device, model, plan_step(model, replica), replica, marker) {}

StepRunner::StepRunner(Device& device, const Graph& model, const StepPlan& made,
                       std::uint32_t replica, std::optional<StageMarker>& marker)
    : Runner(device, model, made, kGradientCounters + kBucketWords * made.buckets.size(), marker),
      rank_(replica),
      on_gpu_(device.identity().limits.has_value()),
      original_numbers_(original_numbers(graph())),
      memory_(device, graph(), plan(), derive(replica, Stream::unwritten)),
      schedule_(graph(), plan()),
      sources_(copy_to(device, schedule_.sources)),
      lone_sources_(copy_to(device, schedule_.lone_sources)),
      ops_(graph().nodes.size()),
      pending_digests_(plan().probes.size()) {
  for (std::uint32_t index = 0; index < plan().stages.size(); ++index) {
    if (plan().stages[index].action != Action::forward) continue;
    attempt(StageMarker{0, index});
    make_op(plan().stages[index].node);
  }
  attempt(std::nullopt);
}

void StepRunner::make_op(int node) {
  OpSpec spec{graph(), graph().nodes[node]};
  refuse_a_lone_value(spec);
  for (const ParameterUse& use : plan().layer_in(Pass::forward, node).uses)
    spec.alignments.push_back(std::gcd(graph().alignment(), plan().tensors[use.working].offset));
  std::unique_ptr<Op> op = device().make_op(spec);
  ops_[node] =
      spec.node.has_bias() ? device().engine().with_bias(spec, std::move(op)) : std::move(op);
}

void StepRunner::run(const StepInput& input, const Reduction& reduction, const StageHook& after,
                     const StageHook& before) {
  begin_step(input.step);
  device().read_clock(time(kStepBegan), {});
  mode_ = input.mode;
  shards_.begin_step(reduction.collective != nullptr ? rank_ : input.shard, input.shard);
  tasks_.clear();
  queued_bytes_ = 0;
  for (std::size_t probe = 0; probe < pending_digests_.size(); ++probe)
    pending_digests_[probe] = {result(probe)};
  is_lone_ = mode_ != StepMode::stage_by_stage && reduction.collective != nullptr &&
             reduction.replicas == 1;
  if (is_lone_) {
    for (const int probe : schedule_.left_to_lone_updates) pending_digests_[probe].taken = true;
  }
  auto fusion = mode_ == StepMode::stage_by_stage ? plan().fusions.end() : plan().fusions.begin();
  for (int first = input.first(), last = first; first < input.end(plan()); first = ++last) {
    const bool fused = fusion != plan().fusions.end() && fusion->first_stage == first;
    if (fused) last = fusion->last_stage;
    const auto stages = std::span(plan().stages).subspan(first, last - first + 1);
    attempt(StageMarker{input.step, static_cast<std::uint32_t>(first)});
    written_ = fused ? last + 1 : first;
    if (before) std::ranges::for_each(stages, std::cref(before));
    fused ? perform(*fusion++, input) : perform(stages[0], input, reduction);
    if (after) std::ranges::for_each(stages, std::cref(after));
    probe_after(first, last);
    if (stages[0].action == Action::forward && stages[0].node + 1 == std::ssize(graph().nodes))
      device().read_clock(time(kForwardEnded), {});
  }
  // The empty call loads the kernel during the warm-up.
  const Index repeated = mode_ == StepMode::fused ? std::ssize(schedule_.sources) : 0;
  device().engine().repeat_words(
      result(0), {(is_lone_ ? lone_sources_ : sources_).get(), DType::i32, repeated});
  attempt(std::nullopt);
}

std::map<std::string, std::vector<double>> StepRunner::time_algorithms(std::uint64_t seed) {
  AlgorithmChoices& algorithms = device().algorithms;
  algorithms.timing = true;
  run({seed});
  algorithms.timing = false;
  return std::exchange(algorithms.times, {});
}

void StepRunner::perform(const Fusion& fusion, const StepInput& input) {
  const LayerTensors& relu = plan().layers[fusion.relu];
  const Action first = plan().stages[fusion.first_stage].action;
  Operands& tensors = operands(fusion.norm, plan().stages[fusion.first_stage].pass, input);
  FusedOperands& fused = tensors.fused;
  fused.activation = offer(relu.output);
  fused.activation_gradient = offer(relu.output_gradient);
  if (fusion.add >= 0) {
    const std::vector<int>& terms = graph().nodes[fusion.add].inputs;
    fused.residual = offer(plan().layers[terms[terms[0] == fusion.norm ? 1 : 0]].output);
    fused.sum = offer(plan().layers[fusion.add].output);
  }
  if (first == Action::sum_gradients)
    fused.terms = {offer(relu.gradient_terms[0]), offer(relu.gradient_terms[1])};
  first == Action::forward ? ops_[fusion.norm]->forward(tensors)
                           : ops_[fusion.norm]->backward(tensors);
}

void StepRunner::perform(const Stage& stage, const StepInput& input, const Reduction& reduction) {
  Engine& engine = device().engine();
  switch (stage.action) {
    case Action::generate: return generate(stage, input);
    case Action::forward:
    case Action::backward: return run_layer(stage, input);
    case Action::sum_gradients:
      offer_all(plan().layers[stage.node].gradient_terms, terms_);
      return engine.sum(terms_, view(plan().layers[stage.node].output_gradient));
    case Action::sum_uses:
      for (const ParameterTensors& parameter : plan().layers[stage.node].parameters) {
        for (const TensorId term : parameter.gradient_terms)
          engine.accumulate(view(term), view(parameter.gradient),
                            term == parameter.gradient_terms[0]);
      }
      return;
    case Action::quantize:
      if (has_block_buckets(graph())) return pack(stage, reduction);
      for (const ParameterTensors& parameter : plan().layers[stage.node].parameters) {
        if (sums_alone(schedule_.summed_in[parameter.index])) continue;
        engine.quantize(offer(parameter.gradient), offer_as_written(stage, parameter.fixed),
                        reduction.format(parameter), result(plan().probes.size()));
      }
      return;
    case Action::inspect: return;
    case Action::send: return send(stage.bucket, reduction);
    case Action::receive: return receive(stage.bucket, reduction);
    case Action::unpack: return unpack(stage, input, reduction);
    case Action::count_rows: return expert_rows_.count(plan().buckets[stage.bucket]);
    case Action::sum_blocks: {
      const Bucket& bucket = plan().buckets[stage.bucket];
      return engine.sum_blocks(view(bucket.input), view(plan().buckets[bucket.bounds].input));
    }
    case Action::check_bounds: return check_bounds(stage.bucket);
    case Action::update:
      for (const ParameterTensors& parameter : plan().layers[stage.node].parameters)
        update(stage, parameter, reduction);
      return;
  }
}

void StepRunner::run_layer(const Stage& stage, const StepInput& input) {
  Op& op = *ops_[stage.node];
  const Node& layer = graph().nodes[stage.node];
  const Operands& tensors = operands(stage.node, stage.pass, input);
  if (stage.action == Action::forward) {
    expert_rows_.clear_unused(layer, tensors.output);
    return op.forward(tensors);
  }
  if (layer.hosted) expert_rows_.clear_unused(layer, tensors.input_gradients[0]);
  if (input.only_stage && op.backward_consumes_state()) op.forward(tensors);
  op.backward(tensors);
}

std::uint64_t StepRunner::state_key(const StepInput& input, int node) const {
  return derive(input.seed, Stream::state, input.step / kStepsPerRound, original_numbers_[node]);
}

std::uint64_t StepRunner::parameter_key(const StepInput& input, int node, std::size_t place) const {
  return derive(state_key(input, node), Part::parameter, place);
}

void StepRunner::generate(const Stage& stage, const StepInput& input) {
  Engine& engine = device().engine();
  const Node& layer = graph().nodes[stage.node];
  const LayerTensors& tensors = plan().layers[stage.node];
  for (std::size_t own = 0; const ParameterTensors& parameter : tensors.parameters) {
    const std::size_t place = place_of_own(stage.node, own++);
    engine.draw({offer_as_written(stage, parameter.value),
                 offer_as_written(
                     stage, parameter.working == parameter.value ? kNoTensor : parameter.working),
                 view(parameter.momentum), view(parameter.variance),
                 layer.parameters[place].initial,
                 key_from(parameter_key(input, stage.node, place),
                          shards_.first_element(layer, parameter))});
  }
  for (std::size_t i = 0; i < layer.buffers.size(); ++i) {
    engine.fill(view(tensors.buffers[i]), layer.buffers[i].initial,
                derive(state_key(input, stage.node), Part::buffer, i));
  }
}

void StepRunner::update(const Stage& stage, const ParameterTensors& parameter,
                        const Reduction& reduction) {
  const FixedPoint format = reduction.format(parameter);
  Update work{offer(parameter.value), offer(parameter.momentum), offer(parameter.variance),
              view(parameter.summed),
              1 / (format.scale * reduction.replicas * graph().loss_scale())};
  work.stores =
      mode_ == StepMode::stage_by_stage || (graph().is_sharded() && parameter.weights_probe >= 0);
  if (graph().reduce_type) {
    // The bits of these floats are integers of either sign.
    device().engine().fill({work.summed.data, DType::f32, work.summed.elements}, {0, 1},
                           derive(step() / kStepsPerRound, parameter.index));
  }
  const std::array state = {parameter.value, parameter.momentum, parameter.variance};
  const int in = schedule_.summed_in[parameter.index];
  if (sums_alone(in)) work.lone = {view(parameter.gradient), format, result(plan().probes.size())};
  if (mode_ != StepMode::fused) return device().engine().update(work);

  if (work.has_lanes()) {
    for (std::size_t k = 0; k < state.size(); ++k)
      work.of_results[k] = offer_as_written(stage, state[k]).claim<2>();
  } else {
    for (const TensorId id : state) {
      if (id != kNoTensor) queue(schedule_.waiting[id]);
    }
    take_probes(written_);
  }
  if (in != ProbeSchedule::kNone) {
    const Bucket& bucket = plan().buckets[in];
    work.of_bucket = {result(bucket.output_digest), result(bucket.output_checksum)};
    work.in_bucket = plan().tensors[parameter.summed].offset / size_of(DType::i32);
    if (is_lone_) {
      work.lone.digests = {result(schedule_.waiting[parameter.gradient]),
                           result(schedule_.waiting[parameter.fixed])};
    }
  }
  device().engine().update(work);
}

Operands& StepRunner::operands(int node, Pass pass, const StepInput& input) {
  const LayerTensors& tensors = plan().layer_in(pass, node);
  const Node& layer = graph().nodes[node];
  operands_.inputs.clear();
  for (const int source : layer.inputs)
    operands_.inputs.push_back(offer(plan().layers[source].output));
  operands_.parameters.clear();
  operands_.parameter_gradients.clear();
  for (const ParameterUse& use : tensors.uses) {
    operands_.parameters.push_back(view(use.working));
    operands_.parameter_gradients.push_back(view(use.gradient));
  }
  offer_all(tensors.buffers, operands_.buffers);
  offer_all(tensors.saved, operands_.saved);
  operands_.routing.clear();
  if (layer.definition->is_routed)
    offer_all(plan().layers[layer.inputs.back()].saved, operands_.routing);
  operands_.fused = {};
  operands_.output = offer(tensors.output);
  operands_.output_gradient = offer(tensors.output_gradient);
  offer_all(tensors.input_gradients, operands_.input_gradients);
  operands_.data_key = derive(input.seed, Stream::data, input.step / kStepsPerRound, input.shard,
                              original_numbers_[node]);
  return operands_;
}

TensorView StepRunner::offer(TensorId id) {
  TensorView tensor = view(id);
  const int probe = id == kNoTensor ? ProbeSchedule::kNone : schedule_.waiting[id];
  if (mode_ == StepMode::fused && probe != ProbeSchedule::kNone &&
      plan().probes[probe].stage < written_ + (schedule_.read_back[probe] ? 1 : 0))
    tensor.digest = &pending_digests_[probe];
  return tensor;
}

TensorView StepRunner::offer_as_written(const Stage& stage, TensorId id) {
  TensorView tensor = view(id);
  for (int probe = stage.first_probe; probe < stage.end_probe && mode_ == StepMode::fused;
       ++probe) {
    if (plan().probes[probe].tensor == id) tensor.digest = &pending_digests_[probe];
  }
  return tensor;
}

void StepRunner::probe_after(int first, int last) {
  if (mode_ == StepMode::unchecked) return;
  if (mode_ == StepMode::stage_by_stage) {
    const Stage& stage = plan().stages[first];
    for (int probe = stage.first_probe; probe < stage.end_probe; ++probe) queue(probe);
    return take_probes(last + 1);
  }
  for (int stage = first; stage <= last; ++stage) {
    for (const int probe : schedule_.due[stage]) queue(probe);
  }
  if (!schedule_.shares_a_launch[last] || queued_bytes_ > kMostQueuedBytes) take_probes(last + 1);
}

void StepRunner::queue(int index) {
  if (std::exchange(pending_digests_[index].taken, true)) return;
  const Probe& probe = plan().probes[index];
  std::vector<ProbeTask> parts;
  if (probe.extent == Probe::Extent::whole) {
    parts.push_back({view(probe.tensor).data, plan().tensors[probe.tensor].bytes(), probe.kind});
  } else {
    parts = shards_.parts_of(probe);
  }
  for (ProbeTask& task : parts) {
    task.result = result(index);
    // Only a bucket has a checksum. The queue can hold a digest for every layer.
    if (task.kind == Probe::Kind::checksum && parts.size() == 1) {
      const auto same = std::ranges::find_if(tasks_, [&](const ProbeTask& other) {
        return other.kind == Probe::Kind::digest && other.data == task.data &&
               other.bytes == task.bytes && other.first_word == task.first_word;
      });
      if (same != tasks_.end()) {
        same->checksum = task.result;
        return;
      }
    }
    tasks_.push_back(task);
    queued_bytes_ += task.bytes;
  }
}

void StepRunner::take_probes(int next_stage) {
  device().probe(tasks_, {step(), static_cast<std::uint32_t>(next_stage)});
  tasks_.clear();
  queued_bytes_ = 0;
}

TensorView StepRunner::view(TensorId id) const {
  if (id == kNoTensor) return {};
  const Tensor& tensor = plan().tensors[id];
  return {memory_.address(tensor, step()), tensor.type, tensor.elements};
}

TensorView StepRunner::in_transit(int bucket, Probe::Extent side) const {
  const Exchange call = shards_.call_of(plan().buckets[bucket]);
  const bool is_sent = side == Probe::Extent::sent;
  const TensorView all = is_sent ? call.input : call.output;
  if (call.sent.empty()) return all;
  const Range largest = std::ranges::max(is_sent ? call.sent : call.received, {}, &Range::bytes);
  return {all.as<std::byte>() + largest.offset, all.type, largest.bytes / size_of(all.type)};
}

void StepRunner::offer_all(const std::vector<TensorId>& ids, std::vector<TensorView>& views) {
  views.clear();
  for (const TensorId id : ids) views.push_back(offer(id));
}

std::vector<double> StepRunner::read(TensorId id) const { return read_values(device(), view(id)); }

std::vector<std::string> StepRunner::gaps() const {
  std::vector<std::string> all;
  for (const auto& op : ops_) {
    if (op && !op->gap().empty()) all.push_back(op->gap());
  }
  if (expert_rows_.has_dropped())
    all.emplace_back("some rows of experts: a replica drops those beyond twice its even share");
  return all;
}

std::string StepRunner::algorithms() const {
  std::string all;
  for (const auto& op : ops_) all += (op ? op->algorithm() : "") + ";";
  return all;
}

}  // namespace shakedown
