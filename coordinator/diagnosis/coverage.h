// What a run did not check, for the report's not_covered.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/schedule.h"
#include "proto/control.pb.h"

namespace shakedown {

// What no workload could check on these workers.
std::vector<std::string> gaps_of_workers(std::span<const pb::Hello> hellos, const Members& members);

// The members whose class has no second device.
ReplicaIds without_a_peer(const Schedule& schedule, const Members& members);

// What befell the run's replicas in one workload.
struct Coverage {
  std::size_t replicas = 0;
  bool on_cpu = false;
  std::set<std::uint32_t> without_a_peer;
  std::set<std::uint32_t> untimed;
  std::set<std::uint32_t> unfinished;
  std::set<std::uint32_t> lone;
};

std::vector<std::string> gaps_of_workload(const pb::Workload& workload, const Graph& graph,
                                          const Coverage& coverage);

}  // namespace shakedown
