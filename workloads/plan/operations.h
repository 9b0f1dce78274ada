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

// The buckets of that operation which serve that layer. A condition that none meets is dropped.
std::vector<int> find_buckets(const Graph& graph, const StepPlan& plan, const std::string& layer,
                              Pass operation);

}  // namespace shakedown
