#pragma once

#include "coordinator/report/builder/report_builder.h"
#include "coordinator/run/run.h"

namespace shakedown {

// Suits a request, and its report's workloads, to the replicas that have come: it fits sizes and
// precisions to the smallest GPU and messages to the slowest path, and moves the workloads that
// none can run to not_covered, unless that would leave none.
void fit_request(RunRequest& request, const Fleet& fleet, ReportBuilder& builder);

// Why none of these can run the workload, if so.
std::optional<std::string> find_obstacle(const pb::Workload& workload, const Members& members,
                                         const Hardware& hardware);

}  // namespace shakedown
