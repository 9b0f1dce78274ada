#include "worker/replica/step/step_runner.h"

#include <limits>
#include <numeric>
#include <utility>

#include "proto/mix.h"
#include "proto/protocol.h"
#include "worker/replica/ops/optimizer.h"

namespace shakedown {
namespace {

enum class Stream { state, data, unwritten };
enum class Part { value, momentum, variance, buffer };

// It has no variance. Only a replica's share of a global batch can be that small.
void refuse_a_lone_value(const OpSpec& spec) {
  if (spec.node.kind != LayerKind::batch_norm ||
      spec.graph.elements(spec.node) > spec.node.shape[0])
    return;
  throw DeviceError("shakedown", 0, kShapeStatus,
                    "batch norm needs more than one value for each channel, but this replica has "
                    "one sample of " +
                        format_dims(spec.node.shape),
                    "");
}

}  // namespace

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
  }
  return values;
}

StepRunner::StepRunner(Device& device, Graph graph, std::uint32_t replica,
                       std::optional<StageMarker>& attempt)
    : device_(device),
      attempt_(attempt),
      graph_(std::move(graph)),
      plan_(plan_step(graph_, replica)),
      memory_(device, graph_, plan_, derive(replica, Stream::unwritten)),
      results_(device.allocate(static_cast<std::int64_t>(result_words()) * 8)) {
  for (std::uint32_t index = 0; index < plan_.stages.size(); ++index) {
    if (plan_.stages[index].action != Action::forward) continue;
    attempt_ = StageMarker{0, index};
    make_op(plan_.stages[index].node);
  }
  attempt_.reset();
}

void StepRunner::make_op(int node) {
  OpSpec spec{graph_, graph_.nodes[node]};
  refuse_a_lone_value(spec);
  for (const ParameterTensors& parameter : plan_.layers[node].parameters)
    spec.alignments.push_back(
        std::gcd(graph_.alignment(), plan_.tensors[parameter.working].offset));
  std::unique_ptr<Op> op = device_.make_op(spec);
  ops_.push_back(spec.node.has_bias() ? device_.engine().with_bias(spec, std::move(op))
                                      : std::move(op));
}

void StepRunner::run(const StepInput& input, const Reduction& reduction, const StageHook& after,
                     const StageHook& before) {
  step_ = input.step;
  device_.clear(results_.get(), static_cast<std::int64_t>(result_words()) * 8);
  device_.probe({}, {input.step, 0});
  std::uint64_t* times = result(result_words() - kStepTimes);
  device_.read_clock(times + kStepBegan, {});
  for (std::uint32_t index = 0; index < plan_.stages.size(); ++index) {
    const Stage& stage = plan_.stages[index];
    attempt_ = StageMarker{input.step, index};
    if (before) before(stage);
    perform(stage, input, reduction);
    if (after) after(stage);
    probe(stage, {input.step, index + 1});
    if (stage.action == Action::forward && stage.node + 1 == std::ssize(graph_.nodes))
      device_.read_clock(times + kForwardEnded, {});
  }
  attempt_.reset();
}

void StepRunner::perform(const Stage& stage, const StepInput& input, const Reduction& reduction) {
  Engine& engine = device_.engine();
  const auto scale = [&](const ParameterTensors& parameter) {
    return reduction.scales.empty() ? 1.0 : reduction.scales[parameter.index];
  };
  switch (stage.action) {
    case Action::generate:
      return generate(stage.node,
                      derive(input.seed, Stream::state, input.step / kStepsPerRound, stage.node));
    case Action::forward: return ops_[stage.node]->forward(operands(stage.node, input));
    case Action::backward: return ops_[stage.node]->backward(operands(stage.node, input));
    case Action::sum_gradients:
      view_all(plan_.layers[stage.node].gradient_terms, terms_);
      return engine.sum(terms_, view(plan_.layers[stage.node].output_gradient));
    case Action::quantize:
      for (const ParameterTensors& parameter : plan_.layers[stage.node].parameters) {
        // With this limit the sum over all replicas cannot wrap around.
        const auto limit = static_cast<std::int32_t>(std::numeric_limits<std::int32_t>::max() /
                                                     reduction.replicas);
        engine.quantize(view(parameter.gradient), view(parameter.fixed), {scale(parameter), limit},
                        result(plan_.probes.size()));
      }
      return;
    case Action::inspect: return;
    case Action::send: {
      const Bucket& bucket = plan_.buckets[stage.bucket];
      if (reduction.collective == nullptr) {
        return device_.clear(view(bucket.output).data, plan_.tensors[bucket.output].bytes());
      }
      return reduction.collective->send(stage.bucket, view(bucket.input), view(bucket.output));
    }
    case Action::receive:
      if (reduction.collective != nullptr) reduction.collective->receive(stage.bucket);
      return;
    case Action::update:
      for (const ParameterTensors& parameter : plan_.layers[stage.node].parameters) {
        engine.update({view(parameter.value), view(parameter.momentum), view(parameter.variance),
                       view(parameter.summed),
                       1 / (scale(parameter) * reduction.replicas * graph_.loss_scale())});
      }
      return;
  }
}

void StepRunner::generate(int node, std::uint64_t state_key) {
  Engine& engine = device_.engine();
  const Node& layer = graph_.nodes[node];
  const LayerTensors& tensors = plan_.layers[node];
  for (std::size_t i = 0; i < layer.parameters.size(); ++i) {
    const ParameterTensors& parameter = tensors.parameters[i];
    engine.fill(view(parameter.value), layer.parameters[i].initial,
                derive(state_key, Part::value, i));
    if (parameter.working != parameter.value)
      engine.autocast(view(parameter.value), view(parameter.working));
    engine.fill(view(parameter.momentum), kInitialMomentum, derive(state_key, Part::momentum, i));
    if (parameter.variance == kNoTensor) continue;
    engine.fill(view(parameter.variance), kInitialVariance, derive(state_key, Part::variance, i));
  }
  for (std::size_t i = 0; i < layer.buffers.size(); ++i) {
    engine.fill(view(tensors.buffers[i]), layer.buffers[i].initial,
                derive(state_key, Part::buffer, i));
  }
}

const Operands& StepRunner::operands(int node, const StepInput& input) {
  const LayerTensors& tensors = plan_.layers[node];
  operands_.inputs.clear();
  for (const int source : graph_.nodes[node].inputs)
    operands_.inputs.push_back(view(plan_.layers[source].output));
  operands_.parameters.clear();
  operands_.parameter_gradients.clear();
  for (const ParameterTensors& parameter : tensors.parameters) {
    operands_.parameters.push_back(view(parameter.working));
    operands_.parameter_gradients.push_back(view(parameter.gradient));
  }
  view_all(tensors.buffers, operands_.buffers);
  view_all(tensors.saved, operands_.saved);
  operands_.output = view(tensors.output);
  operands_.output_gradient = view(tensors.output_gradient);
  view_all(tensors.input_gradients, operands_.input_gradients);
  operands_.data_key =
      derive(input.seed, Stream::data, input.step / kStepsPerRound, input.shard, node);
  return operands_;
}

void StepRunner::probe(const Stage& stage, StageMarker reached) {
  tasks_.clear();
  for (int index = stage.first_probe; index < stage.end_probe; ++index) {
    const Probe& probe = plan_.probes[index];
    tasks_.push_back(
        {view(probe.tensor).data, plan_.tensors[probe.tensor].bytes(), probe.kind, result(index)});
  }
  device_.probe(tasks_, reached);
}

TensorView StepRunner::view(TensorId id) const {
  if (id == kNoTensor) return {};
  const Tensor& tensor = plan_.tensors[id];
  return {memory_.address(tensor, step_), tensor.type, tensor.elements};
}

void StepRunner::view_all(const std::vector<TensorId>& ids, std::vector<TensorView>& views) const {
  views.clear();
  for (const TensorId id : ids) views.push_back(view(id));
}

std::uint64_t* StepRunner::result(std::size_t index) const {
  return reinterpret_cast<std::uint64_t*>(results_.get()) + index;
}

std::vector<double> StepRunner::read(TensorId id) const { return read_values(device_, view(id)); }

void StepRunner::wait() const {
  std::uint64_t word = 0;
  device_.copy(&word, results_.get(), sizeof word);
}

std::string StepRunner::algorithms() const {
  std::string all;
  for (const auto& op : ops_) all += op->algorithm() + ";";
  return all;
}

}  // namespace shakedown
