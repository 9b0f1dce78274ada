#include "workloads/plan/operations.h"

#include <algorithm>

#include "base/ranges.h"
#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

std::vector<int> stages_that_write(const StepPlan& plan, const std::string& tensor) {
  std::vector<int> stages;
  for (const Probe& probe : plan.probes) {
    if (plan.tensors[probe.tensor].name == tensor &&
        (stages.empty() || stages.back() != probe.stage))
      stages.push_back(probe.stage);
  }
  return stages;
}

}  // namespace

pb::Operation operation_of(const StepPlan& plan, int probe) {
  pb::Operation operation;
  operation.set_tensor(plan.tensors[plan.probes[probe].tensor].name);
  const std::vector<int> stages = stages_that_write(plan, operation.tensor());
  operation.set_call(std::ranges::find(stages, plan.probes[probe].stage) - stages.begin());
  return operation;
}

std::vector<int> find_buckets(const Graph& graph, const StepPlan& plan, const std::string& layer,
                              Pass operation) {
  std::vector<int> buckets;
  for (int index = 0; index < std::ssize(plan.buckets); ++index) {
    if (plan.buckets[index].content != Bucket::Content::bounds) buckets.push_back(index);
  }
  const auto narrow_to = [&](auto fits) {
    auto left = filtered(buckets, [&](int index) { return fits(plan.buckets[index]); });
    if (!left.empty()) buckets = std::move(left);
  };
  narrow_to([&](const Bucket& bucket) { return bucket.operation == operation; });
  const auto node = std::ranges::find(graph.nodes, layer, &Node::name);
  if (node == graph.nodes.end()) return buckets;
  narrow_to([&](const Bucket& bucket) {
    const Node& first = graph.nodes[bucket.first_node];
    if (bucket.operation == Pass::all_to_all) {
      const int counts = first.kind_name == kRowCounts ? bucket.first_node : first.inputs.back();
      return contains(node->inputs, counts);
    }
    return first.hosted == node->hosted && node - graph.nodes.begin() >= bucket.first_node &&
           node - graph.nodes.begin() <= bucket.last_node;
  });
  return buckets;
}

std::optional<int> find_lone_stage(const StepPlan& plan, const pb::Operation& operation) {
  const std::vector<int> stages = stages_that_write(plan, operation.tensor());
  if (operation.call() >= stages.size()) return std::nullopt;
  const Stage& stage = plan.stages[stages[operation.call()]];
  if (stage.bucket >= 0 || stage.sent != kNoTensor) return std::nullopt;
  return stages[operation.call()];
}

}  // namespace shakedown
