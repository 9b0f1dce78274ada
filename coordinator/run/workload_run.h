// The steps of a run.
#pragma once

#include <set>

#include "coordinator/experiments/repeat_experiments.h"
#include "coordinator/report/builder/report_builder.h"
#include "coordinator/run/run.h"

namespace shakedown {

void summarise_sweeps(const RunRequest& request, pb::Report& report);

// Those of --baseline. From the start, so that a run that is cut short hands them on too.
void hand_on_standards(const RunRequest& request, pb::Report& report);

// Suits a request, and its report's workloads, to the replicas that have come: it fits sizes and
// precisions to the smallest GPU and messages to the slowest path, and moves the workloads that
// none can run to not_covered, unless that would leave none.
void fit_request(RunRequest& request, const Fleet& fleet, ReportBuilder& builder);

// The same for a burn-in that resumes, which keeps the workloads that its report has. Throws
// std::runtime_error if the request no longer has them.
void fit_resumed_request(RunRequest& request, const Fleet& fleet, ReportBuilder& builder);

// Why none of these can run the workload, if so.
std::optional<std::string> find_obstacle(const pb::Workload& workload, const Members& members,
                                         const Hardware& hardware);

struct Assignment {
  int index = 0;  // Among the request's workloads.
  std::vector<pb::Fault> faults;
  std::optional<Milliseconds> finish_by;
  std::uint64_t seed = 0;
};

struct WorkloadOutcome {
  std::set<std::uint32_t> finished;  // The replicas that reached the end, or have no part in it.
  bool slow = false;                 // A device or a link is so slow that it is an error.
};

// Runs one of the request's workloads on all fit replicas that can, in its groups. After a fault it
// finds the culprit, drops it and finishes on the rest. It enters all in the report builder but the
// workload's verdict. It takes the time that it spends on finding causes from `budget`.
WorkloadOutcome run_workload(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                             RepeatExperiments& repeats, const RunRequest& request,
                             const Assignment& assignment, Milliseconds& budget);

}  // namespace shakedown
