// Users and reports name a stage by a tensor that it writes. See pb::Operation.
#pragma once

#include <optional>

#include "proto/pb.h"
#include "proto/workload.pb.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// With its tensor and its call only.
pb::Operation operation_of(const StepPlan& plan, int probe);

// None if the plan has no such stage, or if it needs other replicas and so cannot run alone.
std::optional<int> find_lone_stage(const StepPlan& plan, const pb::Operation& operation);

}  // namespace shakedown
