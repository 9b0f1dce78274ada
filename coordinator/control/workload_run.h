#pragma once

#include <set>

#include "coordinator/control/ledger.h"
#include "coordinator/control/run.h"

namespace shakedown {

// Runs one of the request's workloads on all fit replicas, in its groups. After a fault it finds
// the culprit, drops it and finishes on the rest. It enters all in the ledger but the workload's
// verdict, and returns the replicas that reached the end. It takes the time that it spends on
// finding causes from `budget`.
std::set<std::uint32_t> run_workload(Fleet& fleet, RunObserver& observer, Ledger& ledger,
                                     const RunRequest& request, int index,
                                     const std::vector<pb::Fault>& faults, Fleet::Time& budget);

}  // namespace shakedown
