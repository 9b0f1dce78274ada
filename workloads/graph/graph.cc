#include "workloads/graph/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/errors.h"
#include "base/text.h"
#include "proto/workload.pb.h"
#include "workloads/graph/expert_parallel.h"
#include "workloads/graph/node_builder.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

constexpr std::int64_t kDefaultBatch = 8;

std::string join_path(const std::string& parent, const std::string& child) {
  return child.empty() ? parent : parent + "." + child;
}

void apply_settings(const pb::Train& train, Role role, Graph& graph) {
  const bool global = train.has_global_batch();
  graph.batch = global ? train.global_batch() : train.has_batch() ? train.batch() : kDefaultBatch;
  if (graph.batch < 1 || graph.batch > kMaxDimension) {
    throw SpecError(global ? "train.global_batch" : "train.batch",
                    fmt::format("must be from 1 to {}", kMaxDimension));
  }
  if (global) graph.global_batch = graph.batch;
  graph.batch = graph.batch_of(role);
  graph.guard_pages = train.guard_pages();
  graph.cross_entropy = train.loss() == pb::Train::CROSS_ENTROPY;
  switch (train.precision()) {
    case pb::Train::FP64: graph.activation_type = graph.master_type = DType::f64; break;
    case pb::Train::FP16: graph.activation_type = DType::f16; break;
    case pb::Train::FP8:
    case pb::Train::BF16: graph.activation_type = DType::bf16; break;
    default: break;
  }
  graph.tf32 = train.precision() == pb::Train::TF32;
  graph.fp8 = train.precision() == pb::Train::FP8;
  graph.channels_last = train.layout() == pb::Train::NHWC;
  graph.use_cudnn = train.engine() != pb::Train::NATIVE;
  graph.fastest = train.engine() == pb::Train::FASTEST;
  graph.data_parallel = train.replication() == pb::Train::DATA_PARALLEL;
  graph.hybrid = train.replication() == pb::Train::HSDP;
  graph.gathers_weights = graph.hybrid || train.replication() == pb::Train::FSDP;
  if (train.has_expert_parallel())
    graph.expert_parallel =
        dimension("train.expert_parallel", train.expert_parallel(), 1, kMostExperts);
  if (train.reduce() != pb::Train::Reduce::EXACT)
    graph.reduce_type = train.reduce() == pb::Train::Reduce::BF16 ? DType::bf16 : DType::f32;
  if (graph.data_parallel && (graph.expert_parallel > 1 || graph.reduce_type)) {
    throw SpecError(graph.reduce_type ? "train.reduce" : "train.expert_parallel",
                    "needs replication: ddp, fsdp or hsdp");
  }
  if (global && graph.is_sharded())
    throw SpecError("train.global_batch", "sharding needs equal batches; give train.batch");
  graph.optimizer = train.optimizer() == pb::Train::SGD ? Optimizer::sgd : Optimizer::adam;
}

// Adds a spec's layers to a graph, and resolves the names by which they read each other.
class Builder {
 public:
  Builder(const pb::Train& train, Graph& graph) : train_(train), graph_(graph) {}

  void add_layers() {
    within("train.input", [&] {
      append(input_node({train_.input().begin(), train_.input().end()}, graph_));
    });
    if (train_.layers().empty()) throw SpecError("train.layers", "needs at least one layer");
    for (const pb::Layer& layer : train_.layers()) given_names_.insert(layer.name());
    for (int i = 0; i < train_.layers_size(); ++i) {
      within(fmt::format("train.layers[{}]", i), [&] { add(named(train_.layers(i), i)); });
    }
    if (std::ranges::none_of(graph_.nodes, &Node::needs_gradient)) {
      throw SpecError("train.layers", "no layer has parameters, so there is nothing to train");
    }
    within("train.loss", [&] { append(loss_node(graph_)); });
    choose_tokens();
    reject_unread_layers();
    if (graph_.fp8 && std::ranges::none_of(graph_.nodes, &Node::fp8)) {
      throw SpecError("train.precision",
                      "fp8 needs a linear layer whose inputs and outputs are multiples of 16");
    }
  }

  // Listed layers and blocks first, then the others in execution order.
  void order_declarations() {
    std::set<int> placed;
    const auto place = [&](int node) {
      if (placed.insert(node).second) graph_.declaration_order.push_back(node);
    };
    for (int i = 0; i < train_.parameter_order_size(); ++i) {
      const std::string& name = train_.parameter_order(i);
      const std::string field = fmt::format("train.parameter_order[{}]", i);
      const std::vector<int> members = nodes_under(name);
      if (members.empty()) throw SpecError(field, unknown_name("layer", name, known_names()));
      const std::size_t before = placed.size();
      std::ranges::for_each(members, place);
      if (placed.size() == before) throw SpecError(field, quote(name) + " is already listed");
    }
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) place(node);
  }

 private:
  // Runs `work`, whose errors name fields relative to `field`.
  template <class Work>
  void within(const std::string& field, Work work) {
    try {
      work();
    } catch (const SpecError& error) {
      throw SpecError(join_path(field, error.field()), error.what());
    }
    fields_.resize(graph_.nodes.size(), field);
  }

  pb::Layer named(pb::Layer layer, int position) const {
    if (layer.name().empty()) {
      std::string name = fmt::format("{}_{}", kind_name(layer), position);
      while (given_names_.contains(name)) name += "_";
      layer.set_name(name);
    } else if (layer.name() == "input" || layer.name() == "loss") {
      throw SpecError("name", quote(layer.name()) + " is reserved; choose another name");
    } else if (layer.name().size() > kLongestName) {
      throw SpecError("name", fmt::format("is longer than {} bytes", kLongestName));
    }
    return layer;
  }

  void add(const pb::Layer& layer) {
    if (!is_block(layer)) return add_plain(layer, layer.name());
    if (layer.has_layout() || !layer.weights().empty() || !layer.parameter_names().empty())
      throw SpecError("", "a block takes no layout, weights or parameter_names");
    for (const pb::Layer& part : expand(layer, graph_.nodes[inputs_of(layer).front()])) {
      try {
        add_plain(part, layer.name());
      } catch (const SpecError& error) {
        const std::string field =
            error.field().starts_with("from") ? error.field() : kind_name(layer);
        throw SpecError(field, fmt::format("in {}: {}", printable(part.name()), error.what()));
      }
    }
    if (graph_.nodes.back().name != layer.name()) claim(layer.name(), last_node());
  }

  void add_plain(const pb::Layer& layer, const std::string& owner) {
    if (std::ssize(graph_.nodes) > kMaxLayers) {
      throw SpecError("",
                      fmt::format("a model has at most {} layers, blocks' included", kMaxLayers));
    }
    append(layer_node(layer, inputs_of(layer), graph_));
    graph_.nodes.back().owner = owner;
  }

  std::vector<int> inputs_of(const pb::Layer& layer) const {
    std::vector<int> inputs;
    for (const std::string& name : layer.from()) {
      const auto found = by_name_.find(name);
      if (found == by_name_.end()) {
        throw SpecError(fmt::format("from[{}]", inputs.size()),
                        unknown_name("earlier layer", name, known_names()));
      }
      inputs.push_back(found->second);
    }
    if (inputs.empty() && (is_block(layer) || definition_of(layer).inputs != Inputs::none))
      inputs.push_back(last_node());
    return inputs;
  }

  void append(Node node) {
    count_elements({graph_.batch, count_elements(node.shape)});
    const auto needs_gradient = [&](int input) { return graph_.nodes[input].needs_gradient; };
    node.needs_gradient = !node.parameters.empty() ||
                          (node.tokens == 0 && std::ranges::any_of(node.inputs, needs_gradient));
    claim(node.name, last_node() + 1);
    for (const auto* tensors : {&node.parameters, &node.buffers}) {
      for (const Parameter& tensor : *tensors) {
        if (tensor.is_own() && !tensor_names_.insert(tensor.name).second)
          throw SpecError("", "another tensor is already named " + quote(tensor.name));
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

  void claim(const std::string& name, int node) {
    if (!by_name_.emplace(name, node).second) {
      throw SpecError("name", "an earlier layer is already named " + quote(name));
    }
  }

  // An input holds token ids if an embedding reads it, and then nothing else can.
  void choose_tokens() {
    for (const Node& node : graph_.nodes) {
      if (!node.is("embedding")) continue;
      std::int64_t& tokens = graph_.nodes[node.inputs[0]].tokens;
      tokens = std::min(tokens > 0 ? tokens : kMaxDimension, node.parameters[0].dims[0]);
    }
    for (int node = 1; node <= last_node(); ++node) {
      const Node& reader = graph_.nodes[node];
      const bool takes_ids = reader.is("embedding") || reader.definition->is_routed;
      for (const int input : std::span(reader.inputs).first(reader.inputs.size() - takes_ids)) {
        if (graph_.nodes[input].tokens == 0) continue;
        throw SpecError(fields_[node],
                        graph_.nodes[input].is_input()
                            ? "the input holds token ids, which only an embedding reads"
                            : quote(graph_.nodes[input].name) +
                                  " holds the ids of experts, which are only the last input of "
                                  "dispatch, grouped_linear and combine");
      }
    }
  }

  void reject_unread_layers() const {
    std::set<int> read;
    std::set<int> trained;
    for (const Node& node : graph_.nodes) {
      read.insert(node.inputs.begin(), node.inputs.end());
      if (node.needs_gradient) trained.insert(node.inputs.begin(), node.inputs.end());
    }
    for (int node = 0; node < last_node(); ++node) {
      if (!read.contains(node))
        throw SpecError(fields_[node], "no later layer reads " + quote(graph_.nodes[node].name));
      if (graph_.nodes[node].needs_gradient && !trained.contains(node))
        throw SpecError(fields_[node], "only a top_k reads " + quote(graph_.nodes[node].name) +
                                           ", so it gets no gradient; a combine must read it too");
    }
  }

  std::vector<int> nodes_under(const std::string& name) const {
    std::vector<int> members;
    for (int node = 0; node <= last_node(); ++node) {
      if (declares(name, graph_.nodes[node].name)) members.push_back(node);
    }
    return members;
  }

  std::vector<std::string> known_names() const {
    std::vector<std::string> names;
    for (const auto& [name, node] : by_name_) {
      if (name != "loss") names.push_back(name);
    }
    return names;
  }

  int last_node() const { return static_cast<int>(graph_.nodes.size()) - 1; }

  const pb::Train& train_;
  Graph& graph_;
  std::set<std::string> given_names_;
  std::set<std::string> tensor_names_;
  std::map<std::string, int> by_name_;  // A block's name stands for its last layer.
  std::vector<std::string> fields_;     // Where each node comes from.
};

}  // namespace

std::int64_t count_elements(const Dims& dims) {
  std::int64_t count = 1;
  for (const std::int64_t size : dims) {
    if (__builtin_mul_overflow(count, size, &count) || count > kMaxTensorElements) {
      throw SpecError("", fmt::format("a tensor of {} is too large: the limit is 2^40 elements",
                                      format_dims(dims)));
    }
  }
  return count;
}

std::string format_dims(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

bool Node::is(std::string_view kind) const { return definition == &find_layer(kind); }

bool Node::passes_gradient_on() const { return !is_drill() && definition->passes_gradient_on; }

std::int64_t Node::serial_steps() const {
  return is_drill() || definition->serial_steps == nullptr ? 0 : definition->serial_steps(*this);
}

std::int64_t Node::parameter_elements() const {
  std::int64_t total = 0;
  for (const Parameter& parameter : parameters)
    total += parameter.is_own() ? count_elements(parameter.dims) : 0;
  return total;
}

bool Node::declares_tensors() const {
  return std::ranges::any_of(parameters, &Parameter::is_own) ||
         std::ranges::any_of(buffers, &Parameter::is_own);
}

std::int64_t Graph::parameter_elements() const {
  std::int64_t total = 0;
  for (const Node& node : nodes) total += node.parameter_elements();
  return total;
}

double Graph::step_flops(const Node& node) const {
  if (node.forward_flops == 0) return 0;
  // The forward product, the weight's gradient, and the input's if anything needs it.
  return node.forward_flops * (source(node).needs_gradient ? 3 : 2) * static_cast<double>(batch);
}

double Graph::step_flops() const {
  double total = 0;
  for (const Node& node : nodes) total += step_flops(node);
  return total;
}

std::int64_t Graph::batch_of(Role role) const {
  if (global_batch == 0) return batch;
  const std::int64_t share = (global_batch + role.replicas - 1) / role.replicas;
  return std::clamp<std::int64_t>(global_batch - share * role.rank, 0, share);
}

std::uint32_t Graph::replicas_used(std::uint32_t replicas) const {
  if (global_batch == 0 || replicas == 0) return replicas;
  const std::int64_t share = batch_of({0, replicas});
  return static_cast<std::uint32_t>((global_batch + share - 1) / share);
}

bool Graph::too_large_for_cudnn(const Node& node) const {
  const bool limited = node.definition->cudnn_counts_in_32_bits &&
                       (!node.is_batch_norm() || cudnn_runs_batch_norm());
  return limited && std::max(elements(node), elements(source(node))) > kMaxDimension;
}

ReferenceScope reference_scope(const Graph& graph, const Node& node) {
  if (node.is_drill() || node.definition->scope == nullptr) return ReferenceScope::everything;
  return node.definition->scope(graph, node);
}

bool is_sharded(const pb::Train& train) {
  return train.replication() == pb::Train::FSDP || train.replication() == pb::Train::HSDP ||
         train.expert_parallel() > 1;
}

Graph build_graph(const pb::Train& train, Role role) {
  Graph graph;
  apply_settings(train, role, graph);
  Builder builder(train, graph);
  builder.add_layers();
  builder.order_declarations();
  if (graph.expert_parallel > 1) check_experts(graph);
  graph.sharding = choose_sharding(graph, {role.replicas});
  return graph;
}

}  // namespace shakedown
