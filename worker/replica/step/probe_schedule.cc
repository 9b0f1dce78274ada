#include "worker/replica/step/probe_schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/ranges.h"
#include "workloads/graph/layer_definition.h"

namespace shakedown {
namespace {

bool passes_through(const Graph& graph, const Stage& stage) {
  return stage.action == Action::backward && graph.nodes[stage.node].passes_gradient_on();
}

// A library's products take no digests. In fp8, our own kernels read their operands first.
bool only_multiplies(const Node& node) { return node.forward_flops > 0 && !node.fp8; }

// Whether the stage's first result is read back at once, because no later kernel of ours reads it.
bool reads_back_its_result(const Graph& graph, const StepPlan& plan, const Stage& stage) {
  if (!stage.runs_a_layer() || graph.nodes[stage.node].is_drill()) return false;
  const Node& node = graph.nodes[stage.node];
  if (!node.definition->reads_back_results) return false;
  if (stage.action == Action::backward) {
    const Node& source = graph.source(node);
    return only_multiplies(source) && !source.has_bias() &&
           plan.layers[node.inputs[0]].gradient_terms.size() == 1;
  }
  return std::ranges::all_of(graph.nodes, [&](const Node& reader) {
    return !contains(reader.inputs, stage.node) || only_multiplies(reader);
  });
}

// The numbers of the stages, by their action and node.
using StageIndex = std::map<std::pair<Action, int>, std::set<int>>;

// The stage until which a probe can wait, if it can.
std::optional<int> last_chance(const StepPlan& plan, const StageIndex& stages, const Probe& probe) {
  const Stage& stage = plan.stages[probe.stage];
  if (stage.node < 0) return std::nullopt;
  const LayerTensors& layer = plan.layers[stage.node];
  const auto is_a = [&](TensorId ParameterTensors::*part) {
    return contains(layer.parameters, probe.tensor, part);
  };
  const auto next = [&](Action action, int node) {
    return *stages.at({action, node}).lower_bound(probe.stage);
  };
  switch (stage.action) {
    case Action::generate:
      if (!is_a(&ParameterTensors::momentum) && !is_a(&ParameterTensors::variance)) break;
      return next(Action::update, stage.node);
    case Action::inspect:
      if (!is_a(&ParameterTensors::value) || stage.bucket >= 0 || stage.pass == Pass::optimizer)
        break;
      return next(Action::update, stage.node);
    case Action::quantize: return next(Action::inspect, -1);
    case Action::unpack:
    case Action::forward:
    case Action::sum_gradients:
    case Action::sum_uses:
    case Action::backward:
      if (contains(layer.buffers, probe.tensor)) break;
      if (is_a(&ParameterTensors::gradient)) return next(Action::quantize, stage.node);
      return plan.blocks[plan.tensors[probe.tensor].block].last_use;
    default: break;
  }
  return std::nullopt;
}

// See Update::has_lanes.
std::vector<int> find_buckets_for_updates(const Graph& graph, const StepPlan& plan) {
  if (has_block_buckets(graph)) return std::vector(plan.parameter_count, ProbeSchedule::kNone);
  std::map<int, int> by_block;
  for (int index = 0; const Bucket& bucket : plan.buckets)
    by_block[plan.tensors[bucket.output].block] = index++;
  for (const LayerTensors& layer : plan.layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      const Tensor& value = plan.tensors[parameter.value];
      if (value.offset % 16 != 0 || value.elements % 4 != 0)
        by_block[plan.tensors[parameter.summed].block] = ProbeSchedule::kNone;
    }
  }
  std::vector<int> buckets;
  for (const LayerTensors& layer : plan.layers) {
    for (const ParameterTensors& parameter : layer.parameters)
      buckets.push_back(by_block.at(plan.tensors[parameter.summed].block));
  }
  return buckets;
}

}  // namespace

ProbeSchedule::ProbeSchedule(const Graph& graph, const StepPlan& plan)
    : due(plan.stages.size()),
      waiting(plan.tensors.size(), kNone),
      sources(plan.probes.size()),
      summed_in(find_buckets_for_updates(graph, plan)),
      read_back(plan.probes.size()),
      shares_a_launch(plan.stages.size()) {
  std::iota(sources.begin(), sources.end(), 0);
  StageIndex stages;
  for (int index = 0; const Stage& stage : plan.stages)
    stages[{stage.action, stage.node}].insert(index++);
  for (int index = 0; index < std::ssize(plan.probes); ++index) {
    const Probe& probe = plan.probes[index];
    if (passes_through(graph, plan.stages[probe.stage])) {
      sources[index] = waiting[probe.tensor];
      continue;
    }
    const int bucket = plan.stages[probe.stage].bucket;
    if (bucket >= 0 && probe.tensor == plan.buckets[bucket].output && contains(summed_in, bucket))
      continue;
    const std::optional<int> last = last_chance(plan, stages, probe);
    if (last) waiting[probe.tensor] = index;
    const Stage& stage = plan.stages[probe.stage];
    read_back[index] = is_fp8(plan.tensors[probe.tensor].type) ||
                       (index == stage.first_probe && reads_back_its_result(graph, plan, stage));
    due[last.value_or(probe.stage)].push_back(index);
  }
  lone_sources = sources;
  for (const LayerTensors& layer : plan.layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      if (summed_in[parameter.index] == kNone) continue;
      const Bucket& bucket = plan.buckets[summed_in[parameter.index]];
      lone_sources[bucket.input_checksum] = lone_sources[bucket.input_checksum_after] =
          bucket.output_checksum;
      left_to_lone_updates.insert(left_to_lone_updates.end(),
                                  {waiting[parameter.gradient], waiting[parameter.fixed],
                                   bucket.input_checksum, bucket.input_checksum_after});
    }
  }
  // These touch nothing but their own layer's lasting tensors.
  for (std::size_t index = 0; index + 1 < plan.stages.size(); ++index) {
    const Stage& stage = plan.stages[index];
    shares_a_launch[index] = stage.node >= 0 && stage.action == plan.stages[index + 1].action &&
                             (stage.action == Action::generate || stage.action == Action::inspect ||
                              stage.action == Action::update);
  }
}

bool is_hidden_by_fusing(const Graph& graph, const StepPlan& plan, int stage) {
  return plan.stages[stage].action == Action::update || passes_through(graph, plan.stages[stage]) ||
         reads_back_its_result(graph, plan, plan.stages[stage]) ||
         std::ranges::any_of(plan.fusions, [&](const Fusion& fusion) {
           return stage >= fusion.first_stage && stage <= fusion.last_stage;
         });
}

}  // namespace shakedown
