#include <algorithm>

#include "workloads/plan/step_plan.h"

namespace shakedown {
namespace {

// Digests are of whole words, so a thread must hold neighbouring channels.
bool can_fuse(const Graph& graph, const Node& node) {
  return node.is_batch_norm() && !graph.cudnn_runs_batch_norm() &&
         (node.channels_last() || node.shape.size() == 1) &&
         node.shape[0] * size_of(graph.activation_type) % 16 == 0;
}

}  // namespace

std::vector<Fusion> find_fusions(const Graph& graph, const StepPlan& plan) {
  std::vector<int> readers(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) ++readers[input];
  }
  const auto only_feeds = [&](int node, std::string_view kind) {
    const Node& next = graph.nodes[node + 1];
    return readers[node] == 1 && next.is(kind) && next.inputs.size() <= 2 &&
           std::ranges::count(next.inputs, node) == 1;
  };

  std::vector<Fusion> fusions;
  for (int index = 0; index < std::ssize(plan.stages); ++index) {
    const Stage& stage = plan.stages[index];
    if (!stage.runs_a_layer() || !can_fuse(graph, graph.nodes[stage.node])) continue;
    Fusion fusion{index, index, stage.node, -1, stage.node + 1};
    if (only_feeds(fusion.norm, "add")) fusion.add = fusion.relu++;
    if (!only_feeds(fusion.relu - 1, "relu")) continue;
    const int others = fusion.relu - fusion.norm;
    if (stage.action == Action::forward) {
      fusion.last_stage += others;
    } else {
      fusion.first_stage -= others + (readers[fusion.relu] == 2 ? 1 : 0);
    }
    fusions.push_back(fusion);
  }
  return fusions;
}

}  // namespace shakedown
