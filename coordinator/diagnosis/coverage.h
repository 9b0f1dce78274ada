// What a run did not check, for the report's not_covered.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/schedule.h"
#include "proto/control.pb.h"

namespace shakedown {

// What no workload could check on these workers.
std::vector<std::string> gaps_of_workers(std::span<const pb::Hello> hellos);

// What one trial could not check. `report` has the run's replicas.
std::vector<std::string> gaps_of_trial(const pb::Workload& workload, const Graph& graph,
                                       const Schedule& schedule, const pb::Report& report);

}  // namespace shakedown
