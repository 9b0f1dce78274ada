#pragma once

#include <set>

#include "coordinator/control/ledger.h"
#include "coordinator/control/run.h"

namespace shakedown {

struct Assignment {
  int index = 0;  // Among the request's workloads.
  std::vector<pb::Fault> faults;
  std::optional<Fleet::Time> finish_by;
};

struct WorkloadOutcome {
  std::set<std::uint32_t> finished;  // The replicas that reached the end, or have no part in it.
  bool slow = false;                 // A device or a link is so slow that it is an error.
};

// Runs one of the request's workloads on all fit replicas that can, in its groups. After a fault it
// finds the culprit, drops it and finishes on the rest. It enters all in the ledger but the
// workload's verdict. It takes the time that it spends on finding causes from `budget`.
WorkloadOutcome run_workload(Fleet& fleet, RunObserver& observer, Ledger& ledger,
                             const RunRequest& request, const Assignment& assignment,
                             Fleet::Time& budget);

}  // namespace shakedown
