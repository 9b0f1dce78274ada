#pragma once

#include <string_view>

#include "workloads/plan/step_plan.h"

namespace shakedown {

// The stage that runs the forward or the backward pass of a layer, if it has that pass.
inline std::optional<int> find_stage(const Graph& graph, const StepPlan& plan,
                                     std::string_view layer, Pass pass) {
  const Action action = pass == Pass::forward ? Action::forward : Action::backward;
  for (int index = 0; index < std::ssize(plan.stages); ++index) {
    const Stage& stage = plan.stages[index];
    if (stage.action == action && graph.nodes[stage.node].name == layer) return index;
  }
  return std::nullopt;
}

}  // namespace shakedown
