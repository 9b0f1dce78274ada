#pragma once

#include "workloads/kinds/drills.h"

namespace shakedown {

// A workload as the coordinator sees it: the graph and the plan of replica 0. Throws SpecError.
struct PlannedWorkload {
  explicit PlannedWorkload(const pb::Train& train)
      : graph(build_graph(train)), plan(plan_step(graph, 0)) {}

  // A drill that is not settled has its sizes for a GPU.
  explicit PlannedWorkload(const pb::Workload& workload) {
    if (workload.has_train()) {
      *this = PlannedWorkload(workload.train());
    } else {
      drill = settle(workload, false);
      std::tie(graph, plan) = plan_drill(drill);
    }
  }

  bool is_drill() const { return drill.kind_case() != pb::Workload::KIND_NOT_SET; }

  // Of role 0 among so many replicas.
  double step_flops(std::uint32_t replicas) const {
    if (drill.has_gemm()) return shakedown::step_flops(drill.gemm());
    return graph.step_flops() * static_cast<double>(graph.batch_of({0, replicas})) /
           static_cast<double>(graph.batch);
  }

  pb::Workload drill;
  Graph graph;
  StepPlan plan;
};

// "train", "gemm", ...
inline std::string kind_of(const pb::Workload& workload) {
  return std::string(pb::Workload::descriptor()->FindFieldByNumber(workload.kind_case())->name());
}

}  // namespace shakedown
