#include "workloads/plan/operations.h"

#include <algorithm>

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

std::optional<int> find_lone_stage(const StepPlan& plan, const pb::Operation& operation) {
  const std::vector<int> stages = stages_that_write(plan, operation.tensor());
  if (operation.call() >= stages.size()) return std::nullopt;
  const Stage& stage = plan.stages[stages[operation.call()]];
  if (stage.bucket >= 0 || stage.sent != kNoTensor) return std::nullopt;
  return stages[operation.call()];
}

}  // namespace shakedown
