#include "coordinator/diagnosis/causes/remedies.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/errors.h"
#include "base/ranges.h"
#include "workloads/graph/packing.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

using Kind = Remedy::Kind;
using Names = std::vector<std::string>;

// Each takes a graph of the whole model.
constexpr std::size_t kMostPlacesTried = 16;

std::optional<Remedy> declare_as(const Names& order, const std::string& advice, pb::Train train,
                                 const std::string& layer) {
  train.mutable_parameter_order()->Assign(order.begin(), order.end());
  const std::optional<Graph> graph = try_graph(train);
  if (!graph || find_misalignment(*graph, layer)) return std::nullopt;
  if (const std::optional<Misalignment> left = find_misalignment(*graph); left && left->faults)
    return std::nullopt;
  return Remedy{Kind::order, advice, advice, std::move(train)};
}

// Best is to move one declaration, and no further than it takes. Batch norms that come first are
// always aligned, if all have a multiple of 4 channels.
std::optional<Remedy> reorder(const pb::Train& train, const Graph& graph,
                              const std::string& layer) {
  const std::optional<Misalignment> hazard = find_misalignment(graph, layer);
  if (!hazard) return std::nullopt;
  const auto has_batch_norm = [&](const std::string& name) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) {
      return (needs_alignment(graph, node) || node.name == layer) && declares(name, node.name);
    });
  };
  Names order = declarations(train);
  auto moved = std::ranges::find_if(
      order, [&](const std::string& name) { return declares(name, hazard->shifted_by); });
  for (std::size_t tried = 0; moved != order.end() && moved + 1 != order.end();) {
    std::iter_swap(moved, moved + 1);
    const std::string& passed = *moved++;
    if (!has_batch_norm(passed) || (++tried > kMostPlacesTried && moved + 1 != order.end()))
      continue;
    if (auto remedy =
            declare_as(order, fmt::format("declare {} after {}", *moved, passed), train, layer))
      return remedy;
  }

  Names first;
  for (const int index : graph.declaration_order) {
    if (needs_alignment(graph, graph.nodes[index])) first.push_back(graph.nodes[index].name);
  }
  if (!contains(first, layer)) first.push_back(layer);
  const std::string which = first.size() <= 4
                                ? fmt::format("{}", fmt::join(first, ", "))
                                : "the batch norms that have a multiple of 4 channels";
  for (const std::string& name : declarations(train)) {
    if (!contains(first, name)) first.push_back(name);
  }
  return declare_as(first, fmt::format("declare {} first", which), train, layer);
}

Remedy resize(Kind kind, pb::Train train, std::int64_t batch, std::uint32_t replicas) {
  const bool global = train.has_global_batch();
  const auto size =
      static_cast<std::uint32_t>(std::min(global ? batch * replicas : batch, kMaxDimension));
  global ? train.set_global_batch(size) : train.set_batch(size);
  const char* name = global ? "global batch" : "batch";
  return {kind, fmt::format("{} {}", name, size), fmt::format("use a {} of {}", name, size),
          std::move(train)};
}

std::optional<Remedy> propose(Kind kind, pb::Train train, std::uint32_t replicas,
                              const std::string& layer, std::int64_t batch) {
  const Graph graph = build_graph(train, {0, replicas});
  switch (kind) {
    case Kind::order: return reorder(train, graph, layer);
    case Kind::even_batch:
      return graph.global_batch == 0
                 ? std::nullopt
                 : std::optional(
                       resize(kind, train, std::max<std::int64_t>(graph.batch, 2), replicas));
    case Kind::nchw:
      if (std::ranges::any_of(graph.nodes, &Node::is_image)) train.set_layout(pb::Train::NCHW);
      return Remedy{kind, "NCHW", "use the NCHW layout", train};
    case Kind::fp32:
      if (graph.master_type == DType::f32) train.set_precision(pb::Train::FP32);
      return Remedy{kind, "fp32", "use fp32", train};
    case Kind::batch:
      return batch >= graph.batch ? std::nullopt
                                  : std::optional(resize(kind, train, batch, replicas));
    case Kind::native:
      train.set_engine(pb::Train::NATIVE);
      return Remedy{kind, "cuDNN off", "turn cuDNN off", train};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Remedy> make_remedy(Remedy::Kind kind, const pb::Train& train, std::uint32_t replicas,
                                  const std::string& layer, std::int64_t batch) {
  std::optional<Remedy> remedy = propose(kind, train, replicas, layer, batch);
  if (!remedy || remedy->train.SerializeAsString() == train.SerializeAsString() ||
      !try_graph(remedy->train, {0, replicas}))
    return std::nullopt;
  return remedy;
}

std::optional<Graph> try_graph(const pb::Train& train, Role role) {
  try {
    return build_graph(train, role);
  } catch (const SpecError&) {
    return std::nullopt;
  }
}

}  // namespace shakedown
