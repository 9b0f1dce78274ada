#include "workloads/graph/plain.h"

#include <algorithm>

#include "base/ranges.h"
#include "workloads/graph/expansion.h"

namespace shakedown {
namespace {

// In the order of declaration, the name that `unit` gives each node with tensors, unless an
// earlier name stands for it.
template <class Unit>
std::vector<std::string> name_declarations(const Graph& graph, Unit unit) {
  std::vector<std::string> names;
  for (const int index : graph.declaration_order) {
    const Node& node = graph.nodes[index];
    const auto covers = [&](const std::string& name) { return declares(name, node.name); };
    if (node.declares_tensors() && std::ranges::none_of(names, covers))
      names.push_back(unit(index));
  }
  return names;
}

}  // namespace

std::vector<pb::Layer> expand(const pb::Layer& layer, const Node& source) {
  if (!is_block(layer)) return {layer};
  return layer.has_resnet() ? expand_resnet(layer) : expand_transformer_block(layer, source);
}

pb::Train spell_out(const pb::Train& train) {
  const Graph graph = build_graph(train);
  pb::Train plain = train;
  plain.clear_layers();
  std::size_t next = 1;
  for (pb::Layer layer : train.layers()) {
    const Node& first = graph.nodes[next];
    layer.set_name(first.owner);
    for (const pb::Layer& part :
         expand(layer, first.inputs.empty() ? first : graph.source(first))) {
      pb::Layer& added = *plain.add_layers() = part;
      added.clear_from();
      for (const int input : graph.nodes[next++].inputs) added.add_from(graph.nodes[input].name);
    }
  }
  const std::vector<std::string> order =
      name_declarations(graph, [&](int node) { return graph.nodes[node].name; });
  plain.mutable_parameter_order()->Assign(order.begin(), order.end());
  return plain;
}

pb::Train tidy_up(pb::Train train) {
  const Graph graph = build_graph(train);
  const auto has_tensors = [&](int node) { return graph.nodes[node].declares_tensors(); };
  const std::vector<int> order = filtered(graph.declaration_order, has_tensors);
  if (!graph.data_parallel || std::ranges::is_sorted(order)) train.clear_parameter_order();
  std::string previous = "input";
  for (pb::Layer& layer : *train.mutable_layers()) {
    if (layer.from_size() == 1 && layer.from(0) == previous) layer.clear_from();
    previous = layer.name();
  }
  return train;
}

std::vector<std::string> declarations(const pb::Train& train) {
  const Graph graph = build_graph(train);
  return name_declarations(graph, [&](int node) {
    for (const std::string& entry : train.parameter_order()) {
      if (declares(entry, graph.nodes[node].name)) return entry;
    }
    return graph.nodes[node].owner;
  });
}

}  // namespace shakedown
