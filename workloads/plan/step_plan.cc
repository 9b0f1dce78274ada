#include "workloads/plan/step_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "base/mix.h"
#include "base/ranges.h"
#include "workloads/graph/layer_definition.h"
#include "workloads/graph/packing.h"

namespace shakedown {
namespace {

// As in PyTorch's DistributedDataParallel: a small first bucket starts the all-reduce early.
constexpr std::int64_t kFirstBucketBytes = 1 << 20;
constexpr std::int64_t kBucketBytes = 25 << 20;

using Tensors = std::vector<TensorId>;

void append(Tensors& list, const Tensors& more) {
  list.insert(list.end(), more.begin(), more.end());
}

class Planner {
 public:
  Planner(const Graph& graph, std::uint32_t replica) : graph_(graph) {
    plan_.layers.resize(graph.nodes.size());
    for (const Node& node : graph.nodes) {
      for (const Parameter& parameter : node.parameters) {
        Users& users = users_[parameter.name];
        ++users.count;
        users.autocast = users.autocast || parameter.autocast;
      }
    }
    if (!is_packed(graph, replica)) return;
    packing_ = pack(graph);
    for (const std::int64_t bytes : packing_.buffer_bytes) flat_blocks_.push_back(block(bytes));
  }

  StepPlan plan() && {
    const int nodes = static_cast<int>(graph_.nodes.size());
    for (int node = 0; node < nodes; ++node) generate(node);
    for (int node = 0; node < nodes; ++node) forward(node);
    for (int node = nodes - 1; node >= 0; --node) backward(node);
    send_bucket();
    for (int node = 0; node < nodes; ++node) inspect_state(node);
    group_ = std::nullopt;
    for (int bucket = 0; bucket < std::ssize(plan_.buckets); ++bucket) receive(bucket);
    group_ = ComparisonGroup::all_replicas;
    for (int node = 0; node < nodes; ++node) update(node);

    plan_.fusions = find_fusions(graph_, plan_);
    keep_fused_tensors_apart();
    plan_.arena_bytes = lay_out(plan_.blocks);
    return std::move(plan_);
  }

 private:
  // The layers that use one parameter.
  struct Users {
    int count = 0;
    bool autocast = false;
    std::size_t place = 0;  // Among the parameters of the layer that holds it.
  };

  void generate(int node) {
    const Node& layer = graph_.nodes[node];
    LayerTensors& tensors = plan_.layers[node];
    for (const Parameter& parameter : layer.parameters) {
      if (parameter.is_own()) declare_parameter(parameter, tensors);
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
      append(writes, {parameter.momentum, parameter.variance});
    }
    stage({Action::generate, Pass::setup, node}, {}, writes);
  }

  void declare_parameter(const Parameter& parameter, LayerTensors& tensors) {
    const auto like = [&](const char* suffix, DType type) {
      return lasting(tensor(parameter.name + suffix, type, count_elements(parameter.dims)));
    };
    Users& users = users_.at(parameter.name);
    users.place = tensors.parameters.size();
    ParameterTensors& made = tensors.parameters.emplace_back();
    made.index = plan_.parameter_count++;
    made.working = made.value = declared(parameter);
    if (users.autocast && graph_.activation_type != graph_.master_type)
      made.working = like(".autocast", graph_.activation_type);
    made.gradient =
        like(".grad", users.count > 1 ? graph_.master_type : plan_.tensors[made.working].type);
    made.momentum = like(".momentum", graph_.master_type);
    if (graph_.optimizer == Optimizer::adam) made.variance = like(".variance", graph_.master_type);
  }

  ParameterUse use_parameter(int node, const Parameter& parameter) {
    const Users& users = users_.at(parameter.name);
    ParameterTensors& held =
        plan_.layers[parameter.is_own() ? node : parameter.lender].parameters[users.place];
    const TensorId working = parameter.autocast ? held.working : held.value;
    if (users.count == 1) return {working, held.gradient};
    held.gradient_terms.push_back(
        tensor(fmt::format("{}.grad from {}", parameter.name, graph_.nodes[node].name),
               plan_.tensors[working].type, count_elements(parameter.dims)));
    return {working, held.gradient_terms.back()};
  }

  void forward(int node) {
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
    stage({Action::forward, Pass::forward, node}, inputs(layer), writes);
  }

  void backward(int node) {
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

    Tensors reads = saved(node, Saved::Use::both_passes);
    reads.push_back(tensors.output_gradient);
    if (layer.backward_reads_input) append(reads, inputs(layer));
    if (layer.backward_reads_output) reads.push_back(tensors.output);
    for (const ParameterUse& use : tensors.uses) writes.push_back(use.gradient);
    append(writes, saved(node, Saved::Use::backward_only));
    stage({Action::backward, Pass::backward, node}, reads, writes);
    sum_uses(node);
    quantize(node);
  }

  // For the next of the layer's inputs.
  TensorId input_gradient(int node, const Node& source) {
    const Node& layer = graph_.nodes[node];
    // The gradient passes through unchanged. It is probed again, but not copied.
    if (layer.passes_gradient_on()) return plan_.layers[node].output_gradient;
    if (!source.needs_gradient) return kNoTensor;
    const std::size_t index = plan_.layers[node].input_gradients.size();
    return tensor(
        fmt::format("{}.input_grad{}", layer.name, index > 0 ? std::to_string(index) : ""),
        graph_.activation_type, graph_.elements(source));
  }

  void sum_gradients(int node) {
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
  void sum_uses(int node) {
    Tensors terms;
    Tensors totals;
    for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
      append(terms, parameter.gradient_terms);
      if (!parameter.gradient_terms.empty()) totals.push_back(parameter.gradient);
    }
    if (!totals.empty()) stage({Action::sum_uses, Pass::backward, node}, terms, totals);
  }

  void quantize(int node) {
    if (plan_.layers[node].parameters.empty()) return;
    if (!bucket_open_) {
      const std::string name = fmt::format("bucket {}", plan_.buckets.size());
      plan_.buckets.push_back({.input = lasting(tensor(name, DType::i32, 0)),
                               .output = lasting(tensor(name + " summed", DType::i32, 0))});
      bucket_open_ = true;
    }
    const Bucket& bucket = plan_.buckets.back();
    Tensors writes;
    for (ParameterTensors& parameter : plan_.layers[node].parameters) {
      const Tensor value = plan_.tensors[parameter.value];
      parameter.fixed = append_slice(bucket.input, value.name + ".fixed", value.elements);
      parameter.summed = append_slice(bucket.output, value.name + ".summed", value.elements);
      writes.push_back(parameter.fixed);
    }
    stage({Action::quantize, Pass::backward, node}, {}, writes);
    const std::int64_t full = plan_.buckets.size() == 1 ? kFirstBucketBytes : kBucketBytes;
    if (plan_.tensors[bucket.input].bytes() >= full) send_bucket();
  }

  void send_bucket() {
    if (!std::exchange(bucket_open_, false)) return;
    const int index = static_cast<int>(plan_.buckets.size()) - 1;
    Bucket& bucket = plan_.buckets.back();
    stage({Action::inspect, Pass::backward, -1, index}, {}, {});
    bucket.input_checksum = probe(bucket.input, Probe::Kind::checksum);
    stage({Action::send, Pass::all_reduce, -1, index}, {bucket.input, bucket.output}, {});
  }

  // Weights rest through both passes, so a bit that decays meanwhile shows only in a second look.
  void inspect_state(int node) {
    if (plan_.layers[node].parameters.empty()) return;
    stage({Action::inspect, Pass::backward, node}, {}, weights(node));
  }

  void receive(int index) {
    Bucket& bucket = plan_.buckets[index];
    stage({Action::receive, Pass::all_reduce, -1, index}, {}, {});
    bucket.output_digest = probe(bucket.output, Probe::Kind::digest);
    // An input that decays while it waits would otherwise look like the network's fault.
    bucket.input_checksum_after = probe(bucket.input, Probe::Kind::checksum);
    bucket.output_checksum = probe(bucket.output, Probe::Kind::checksum);
  }

  void update(int node) {
    Tensors writes;
    for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
      append(writes, {parameter.value, parameter.momentum, parameter.variance});
    }
    if (!writes.empty()) stage({Action::update, Pass::optimizer, node}, {}, writes);
  }

  void keep_fused_tensors_apart() {
    std::map<int, int> ends;  // For each fused stage, the last of its fusion.
    for (const Fusion& fusion : plan_.fusions) {
      for (int stage = fusion.first_stage; stage < fusion.last_stage; ++stage)
        ends[stage] = fusion.last_stage;
    }
    for (Block& used : plan_.blocks) {
      if (const auto end = ends.find(used.last_use); end != ends.end()) used.last_use = end->second;
    }
  }

  Tensors inputs(const Node& layer) const {
    Tensors ids = mapped(layer.inputs, [&](int input) { return plan_.layers[input].output; });
    if (layer.definition->is_routed) append(ids, plan_.layers[layer.inputs.back()].saved);
    return ids;
  }

  Tensors saved(int node, Saved::Use use) const {
    Tensors ids;
    for (std::size_t i = 0; const Saved& one : graph_.nodes[node].saved) {
      if (one.use == use) ids.push_back(plan_.layers[node].saved[i]);
      ++i;
    }
    return ids;
  }

  Tensors weights(int node) const {
    Tensors ids;
    for (const ParameterTensors& parameter : plan_.layers[node].parameters) {
      ids.push_back(parameter.value);
      if (parameter.working != parameter.value) ids.push_back(parameter.working);
    }
    append(ids, plan_.layers[node].buffers);
    return ids;
  }

  // Adds a stage that digests all it writes. Both lists may hold kNoTensor, and `reads` need not
  // hold the tensors that last through the step.
  void stage(Stage made, const Tensors& reads, const Tensors& writes) {
    made.first_probe = made.end_probe = probe_count();
    plan_.stages.push_back(made);
    for (const TensorId id : reads) {
      if (id != kNoTensor) use(id);
    }
    for (const TensorId id : writes) {
      if (id != kNoTensor) probe(id, Probe::Kind::digest);
    }
  }

  int probe(TensorId id, Probe::Kind kind) {
    use(id);
    plan_.probes.push_back({id, current_stage(), kind, group_});
    plan_.probed_bytes += plan_.tensors[id].bytes();
    return plan_.stages.back().end_probe++;
  }

  void use(TensorId id) {
    Block& used = block_of(id);
    used.first_use = std::min(used.first_use, current_stage());
    used.last_use = std::max(used.last_use, current_stage());
  }

  int block(std::int64_t bytes) {
    plan_.blocks.push_back({.bytes = bytes, .first_use = INT_MAX});
    return static_cast<int>(plan_.blocks.size()) - 1;
  }

  TensorId view(Tensor made, int in_block) {
    made.block = in_block;
    plan_.tensors.push_back(std::move(made));
    return static_cast<TensorId>(plan_.tensors.size()) - 1;
  }

  TensorId tensor(std::string name, DType type, std::int64_t elements) {
    return view({std::move(name), type, elements}, block(elements * size_of(type)));
  }

  // Keeps a tensor's memory from its first use to the end of the step.
  TensorId lasting(TensorId id) {
    block_of(id).last_use = INT_MAX;
    return id;
  }

  TensorId declared(const Parameter& parameter) {
    const std::int64_t elements = count_elements(parameter.dims);
    if (flat_blocks_.empty()) return lasting(tensor(parameter.name, graph_.master_type, elements));
    const Packing::Place place = packing_.places.at(parameter.name);
    return lasting(view({parameter.name, graph_.master_type, elements, place.offset},
                        flat_blocks_[place.buffer]));
  }

  TensorId append_slice(TensorId whole, std::string name, std::int64_t elements) {
    const std::int64_t offset = plan_.tensors[whole].bytes();
    plan_.tensors[whole].elements += elements;
    block_of(whole).bytes = plan_.tensors[whole].bytes();
    return view({std::move(name), DType::i32, elements, offset}, plan_.tensors[whole].block);
  }

  Block& block_of(TensorId id) { return plan_.blocks[plan_.tensors[id].block]; }
  int current_stage() const { return static_cast<int>(plan_.stages.size()) - 1; }
  int probe_count() const { return static_cast<int>(plan_.probes.size()); }

  const Graph& graph_;
  StepPlan plan_;
  std::map<std::string, Users> users_;  // By the parameter's name.
  Packing packing_;
  std::vector<int> flat_blocks_;  // For each of the packing's buffers.
  bool bucket_open_ = false;
  std::optional<ComparisonGroup> group_ = ComparisonGroup::same_shard;  // Of the next probes.
};

}  // namespace

StepPlan plan_step(const Graph& graph, std::uint32_t replica) {
  return Planner(graph, replica).plan();
}

std::uint64_t combine_digests(const StepPlan& plan, ComparisonGroup group,
                              std::span<const std::uint64_t> digests) {
  std::uint64_t combined = 0;
  for (std::size_t probe = 0; probe < plan.probes.size(); ++probe) {
    if (plan.probes[probe].group == group) combined = derive(combined, digests[probe]);
  }
  return combined;
}

std::vector<Segment> find_segments(const StepPlan& plan) {
  std::vector<Segment> segments;
  std::map<std::optional<ComparisonGroup>, std::size_t> latest;
  const auto segment_for = [&](std::optional<ComparisonGroup> group) -> Segment& {
    if (segments.empty() || segments.back().group != group) segments.push_back({group});
    latest[group] = segments.size() - 1;
    return segments.back();
  };
  for (const Stage& stage : plan.stages) {
    if (stage.action == Action::receive) segment_for(std::nullopt).buckets.push_back(stage.bucket);
    for (int probe = stage.first_probe; probe < stage.end_probe; ++probe) {
      if (plan.probes[probe].group) segment_for(plan.probes[probe].group).probes.push_back(probe);
    }
  }
  for (const auto& [group, index] : latest) segments[index].ends_its_group = group.has_value();
  return segments;
}

}  // namespace shakedown
