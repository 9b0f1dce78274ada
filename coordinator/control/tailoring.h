#pragma once

#include "coordinator/control/ledger.h"
#include "coordinator/control/run.h"

namespace shakedown {

// Suits a request, and its report's workloads, to the replicas that have come: it fits sizes and
// precisions to the smallest GPU and messages to the slowest path, and moves the workloads that
// none can run to not_covered, unless that would leave none.
void tailor(RunRequest& request, const Fleet& fleet, Ledger& ledger);

// Why none of these can run the workload, if so.
std::optional<std::string> find_obstacle(const pb::Workload& workload, const Members& members,
                                         const Hardware& hardware);

}  // namespace shakedown
