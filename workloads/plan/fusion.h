#pragma once

#include <vector>

#include "workloads/plan/step_plan.h"

namespace shakedown {

// In the order of the stages. It leaves alone every batch norm that cuDNN would run.
std::vector<Fusion> find_fusions(const Graph& graph, const StepPlan& plan);

}  // namespace shakedown
