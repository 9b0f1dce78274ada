// What every rule needs to word a finding.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/replica.pb.h"
#include "workloads/graph.h"
#include "workloads/step_plan.h"

namespace shakedown {

using ReplicaIds = std::vector<std::uint32_t>;
using Findings = std::vector<pb::Finding>;

struct Model {
  explicit Model(const pb::Train& train) : graph(build_graph(train)), plan(plan_step(graph, 0)) {}

  Graph graph;
  StepPlan plan;
};

// Sets the finding's step, and its layer and pass if that is a stage of the plan.
void locate(pb::Finding& finding, const Model& model, const pb::Position& position);

// " in net.bn1, forward, step 0", or as much of it as the finding knows.
std::string place_of(const pb::Finding& finding);

// "0-3, 7", for sorted numbers; a run of three or fewer is spelt out.
std::string number_ranges(const std::vector<std::uint32_t>& numbers);

// "replica 2", "replicas 1, 2, 3".
std::string name_replicas(const ReplicaIds& replicas);

// "cudaErrorMisalignedAddress (716): misaligned address".
std::string quote_error(const pb::ReplicaError& error);

}  // namespace shakedown
