#include "workloads/plan/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <set>
#include <utility>

#include "workloads/graph/layer_definition.h"

namespace shakedown {

Planner::Planner(const Graph& graph) : graph_(graph) {
  plan_.layers.resize(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const Parameter& parameter : node.parameters) {
      Users& users = users_[parameter.name];
      ++users.count;
      (reads_a_copy(parameter) ? users.read_copy : users.read_value) = true;
    }
  }
}

StepPlan Planner::finish() {
  plan_.fusions = find_fusions(graph_, plan_);
  keep_fused_tensors_apart();
  plan_.arena_bytes = lay_out(plan_.blocks);
  measure_state();
  return std::move(plan_);
}

bool Planner::reads_a_copy(const Parameter& parameter) const {
  return graph_.activation_type != graph_.master_type &&
         (parameter.autocast || (parameter.is_table && graph_.gathers_weights));
}

std::int64_t Planner::whole_elements(int node, const Parameter& parameter) const {
  const Node& layer = graph_.nodes[node];
  const std::int64_t elements = count_elements(parameter.dims);
  return layer.hosted ? elements / parameter.dims[0] * graph_.groups(layer) : elements;
}

void Planner::generate(int node) {
  const Node& layer = graph_.nodes[node];
  LayerTensors& tensors = plan_.layers[node];
  for (const Parameter& parameter : layer.parameters) {
    if (parameter.is_own()) declare_parameter(node, parameter);
    tensors.uses.push_back(use_parameter(node, parameter));
  }
  for (std::size_t i = 0; const Parameter& buffer : layer.buffers) {
    tensors.buffers.push_back(buffer.is_own() ? declared(buffer)
                                              : plan_.layers[buffer.lender].buffers[i]);
    ++i;
  }
  if (!layer.declares_tensors()) return;

  Tensors writes = weights(node);
  for (const ParameterTensors& parameter : tensors.parameters) {
    append(writes, Tensors{parameter.momentum, parameter.variance});
  }
  stage({Action::generate, Pass::setup, node}, {}, writes);
}

void Planner::declare_parameter(int node, const Parameter& parameter) {
  Users& users = users_.at(parameter.name);
  users.place = plan_.layers[node].parameters.size();
  ParameterTensors made{.index = plan_.parameter_count++};
  hold_weights(node, parameter, made);
  const auto like = [&](const char* suffix) {
    return lasting(
        tensor(parameter.name + suffix, graph_.master_type, plan_.tensors[made.value].elements));
  };
  made.gradient = tensor(parameter.name + ".grad",
                         users.count > 1 ? graph_.master_type : gradient_type(parameter),
                         whole_elements(node, parameter));
  made.momentum = like(".momentum");
  if (graph_.optimizer == Optimizer::adam) made.variance = like(".variance");
  plan_.layers[node].parameters.push_back(made);
}

ParameterUse Planner::use_parameter(int node, const Parameter& parameter) {
  const Users& users = users_.at(parameter.name);
  ParameterTensors& held =
      plan_.layers[parameter.is_own() ? node : parameter.lender].parameters[users.place];
  const TensorId working = reads_a_copy(parameter) ? held.working : held.value;
  if (users.count == 1) return {working, held.gradient};
  held.gradient_terms.push_back(
      tensor(fmt::format("{}.grad from {}", parameter.name, graph_.nodes[node].name),
             gradient_type(parameter), count_elements(parameter.dims)));
  return {working, held.gradient_terms.back()};
}

void Planner::forward(int node) {
  const Node& layer = graph_.nodes[node];
  LayerTensors& tensors = plan_.layers[node];
  const DType type = layer.is_loss()    ? graph_.master_type
                     : layer.tokens > 0 ? DType::i32
                                        : graph_.activation_type;
  tensors.output = tensor(layer.name + ".output", type, graph_.elements(layer));
  for (const Saved& one : layer.saved)
    tensors.saved.push_back(tensor(one.name, one.type, one.elements));
  Tensors writes = {tensors.output};
  append(writes, saved(node, Saved::Use::both_passes));
  append(writes, saved(node, Saved::Use::forward_only));
  append(writes, tensors.buffers);
  Tensors reads = inputs(layer);
  append(reads, mapped(tensors.uses, &ParameterUse::working));
  run_layer({Action::forward, Pass::forward, node}, reads, writes);
}

void Planner::backward(int node) {
  const Node& layer = graph_.nodes[node];
  if (!layer.needs_gradient) return;
  LayerTensors& tensors = plan_.layers[node];
  sum_gradients(node);

  Tensors writes;
  for (const int input : layer.inputs) {
    const TensorId gradient = input_gradient(node, graph_.nodes[input]);
    tensors.input_gradients.push_back(gradient);
    plan_.layers[input].gradient_terms.push_back(gradient);
    if (writes.empty() || writes.back() != gradient) writes.push_back(gradient);
  }

  Tensors reads = {tensors.output_gradient};
  append(reads, saved(node, Saved::Use::both_passes));
  append(reads, mapped(tensors.uses, &ParameterUse::working));
  if (layer.backward_reads_input) append(reads, inputs(layer));
  if (layer.backward_reads_output) reads.push_back(tensors.output);
  for (const ParameterUse& use : tensors.uses) writes.push_back(use.gradient);
  append(writes, saved(node, Saved::Use::backward_only));
  run_layer({Action::backward, Pass::backward, node}, reads, writes);
  sum_uses(node);
}

// For the next of the layer's inputs.
TensorId Planner::input_gradient(int node, const Node& source) {
  const Node& layer = graph_.nodes[node];
  // The gradient passes through unchanged. It is probed again, but not copied.
  if (layer.passes_gradient_on()) return plan_.layers[node].output_gradient;
  if (!source.needs_gradient) return kNoTensor;
  const std::size_t index = plan_.layers[node].input_gradients.size();
  return tensor(fmt::format("{}.input_grad{}", layer.name, index > 0 ? std::to_string(index) : ""),
                graph_.activation_type, graph_.elements(source));
}

void Planner::sum_gradients(int node) {
  const Node& layer = graph_.nodes[node];
  LayerTensors& tensors = plan_.layers[node];
  if (tensors.gradient_terms.size() == 1) tensors.output_gradient = tensors.gradient_terms[0];
  if (tensors.gradient_terms.size() <= 1) return;
  tensors.output_gradient =
      tensor(layer.name + ".output_grad", graph_.activation_type, graph_.elements(layer));
  stage({Action::sum_gradients, Pass::backward, node}, tensors.gradient_terms,
        {tensors.output_gradient});
}

// The layer that holds a parameter is the first to use it, so its gradient is the last term.
void Planner::sum_uses(int node) {
  Tensors terms;
  Tensors totals;
  for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
    append(terms, parameter.gradient_terms);
    if (!parameter.gradient_terms.empty()) totals.push_back(parameter.gradient);
  }
  if (!totals.empty()) stage({Action::sum_uses, Pass::backward, node}, terms, totals);
}

// Weights rest through both passes, so a bit that decays meanwhile shows only in a second look.
void Planner::inspect_state(int node) {
  if (plan_.layers[node].parameters.empty()) return;
  stage({Action::inspect, Pass::backward, node}, {}, weights(node));
}

void Planner::update(int node) {
  Tensors writes;
  for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
    append(writes, Tensors{parameter.value, parameter.momentum, parameter.variance});
  }
  if (writes.empty()) return;
  stage({Action::update, Pass::optimizer, node},
        mapped(plan_.layers[node].parameters, &ParameterTensors::summed), writes);
}

void Planner::keep_fused_tensors_apart() {
  std::map<int, int> ends;  // For each fused stage, the last of its fusion.
  for (const Fusion& fusion : plan_.fusions) {
    for (int stage = fusion.first_stage; stage < fusion.last_stage; ++stage)
      ends[stage] = fusion.last_stage;
  }
  for (Block& used : plan_.blocks) {
    if (const auto end = ends.find(used.last_use); end != ends.end()) used.last_use = end->second;
  }
}

Planner::Tensors Planner::inputs(const Node& layer) const {
  Tensors ids = mapped(layer.inputs, [&](int input) { return plan_.layers[input].output; });
  if (layer.definition->is_routed) append(ids, plan_.layers[layer.inputs.back()].saved);
  return ids;
}

Planner::Tensors Planner::saved(int node, Saved::Use use) const {
  Tensors ids;
  for (std::size_t i = 0; const Saved& one : graph_.nodes[node].saved) {
    if (one.use == use) ids.push_back(plan_.layers[node].saved[i]);
    ++i;
  }
  return ids;
}

Planner::Tensors Planner::weights(int node) const {
  Tensors ids;
  for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
    ids.push_back(parameter.value);
    if (parameter.working != parameter.value) ids.push_back(parameter.working);
  }
  append(ids, plan_.layers[node].buffers);
  return ids;
}

void Planner::stage(Stage made, const Tensors& reads, const Tensors& writes) {
  made.first_probe = made.end_probe = probe_count();
  plan_.stages.push_back(std::move(made));
  for (const TensorId id : reads) {
    if (id != kNoTensor) use(id);
  }
  for (const TensorId id : writes) {
    if (id != kNoTensor) probe(id, Probe::Kind::digest);
  }
}

int Planner::probe(TensorId id, Probe::Kind kind, Probe::Extent extent) {
  use(id);
  plan_.probes.push_back({id, current_stage(), kind, group_, extent});
  if (extent == Probe::Extent::whole) plan_.probed_bytes += plan_.tensors[id].bytes();
  return plan_.stages.back().end_probe++;
}

void Planner::use(TensorId id) {
  Block& used = block_of(id);
  used.first_use = std::min(used.first_use, current_stage());
  used.last_use = std::max(used.last_use, current_stage());
}

int Planner::block(std::int64_t bytes) {
  plan_.blocks.push_back({.bytes = bytes, .first_use = INT_MAX});
  return static_cast<int>(plan_.blocks.size()) - 1;
}

TensorId Planner::view(Tensor made, int in_block) {
  made.block = in_block;
  plan_.tensors.push_back(std::move(made));
  return static_cast<TensorId>(plan_.tensors.size()) - 1;
}

TensorId Planner::tensor(std::string name, DType type, std::int64_t elements) {
  return view({std::move(name), type, elements}, block(elements * size_of(type)));
}

TensorId Planner::lasting(TensorId id) {
  block_of(id).last_use = INT_MAX;
  return id;
}

TensorId Planner::declared(const Parameter& parameter) {
  return lasting(tensor(parameter.name, graph_.master_type, count_elements(parameter.dims)));
}

TensorId Planner::append_slice(TensorId whole, std::string name, DType type,
                               std::int64_t elements) {
  const std::int64_t offset = plan_.tensors[whole].bytes();
  plan_.tensors[whole].elements += elements * size_of(type) / size_of(plan_.tensors[whole].type);
  block_of(whole).bytes = plan_.tensors[whole].bytes();
  return view({std::move(name), type, elements, offset}, plan_.tensors[whole].block);
}

void Planner::measure_state() {
  Tensors state;
  for (const LayerTensors& layer : plan_.layers) {
    for (const ParameterTensors& one : layer.parameters)
      append(state, Tensors{one.value, one.working, one.momentum, one.variance});
  }
  plan_.state_bytes = most_bytes(state);
  Tensors gathered;
  for (const Stage& stage : plan_.stages)
    append(gathered, mapped(stage.gathered, &Gathered::whole));
  for (const Bucket& bucket : plan_.buckets) {
    if (bucket.content == Bucket::Content::weights) gathered.push_back(bucket.output);
  }
  plan_.gathered_bytes = most_bytes(gathered);
}

std::int64_t Planner::most_bytes(Tensors tensors) const {
  std::erase(tensors, kNoTensor);
  std::set<int> counted;
  std::map<std::int64_t, std::int64_t> changes;  // By stage.
  for (const TensorId id : tensors) {
    if (!counted.insert(plan_.tensors[id].block).second) continue;
    const Block& used = plan_.blocks[plan_.tensors[id].block];
    changes[used.first_use] += used.bytes;
    changes[used.last_use + std::int64_t{1}] -= used.bytes;
  }
  std::int64_t most = 0;
  for (std::int64_t now = 0; const auto& [stage, change] : changes)
    most = std::max(most, now += change);
  return most;
}

}  // namespace shakedown
