#pragma once

#include "workloads/kinds/drills.h"

namespace shakedown {

// A workload as the coordinator sees it: the graph and the plan of replica 0. Those of a
// sharded model have the sizes of a replica that is alone. Throws SpecError.
struct PlannedWorkload {
  // One that is not settled has its sizes for a GPU.
  explicit PlannedWorkload(const pb::Workload& workload)
      : kind(&definition_of(workload)), spec(settle(workload, false)) {
    std::tie(graph, plan) = kind->plan(spec);
    segments = find_segments(plan);
  }
  explicit PlannedWorkload(const pb::Train& train);

  bool is_drill() const { return kind->is_drill; }

  // Of role 0 among so many replicas.
  double step_flops(std::uint32_t replicas) const {
    return kind->step_flops != nullptr ? kind->step_flops(*this, replicas) : 0;
  }

  const WorkloadKind* kind;
  pb::Workload spec;
  Graph graph;
  StepPlan plan;
  std::vector<Segment> segments;
};

}  // namespace shakedown
