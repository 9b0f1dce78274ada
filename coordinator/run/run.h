#pragma once

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "coordinator/diagnosis/health/preflight.h"
#include "coordinator/diagnosis/speed/floors.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/planning/sweeps.h"
#include "coordinator/run/resumption.h"
#include "coordinator/run/timetable.h"
#include "proto/service.pb.h"
#include "workloads/spec/faults.h"

namespace shakedown {

// What the user asked for, and what make_request has worked out from it.
struct RunRequest {
  pb::RunSpec spec;  // Checked, and with a seed. An option that needs no work is read from here.
  std::string title;
  std::vector<pb::Workload> workloads;  // Valid, settled, and at least one.
  std::vector<Slot> slots;              // For each.
  std::set<std::size_t> open_sizes;     // The collectives whose largest message is left to the run.
  std::vector<Floor> floors;
  Clock::time_point began = Clock::now();
  std::vector<FaultRequest> faults;
  std::vector<SweepPlan> sweeps;
  std::vector<Fleet::ExpectedWorker> workers;  // By rank.
  CoordinatorPlace home = CoordinatorPlace::with_rank_0;
  Expectations expected;
  std::chrono::milliseconds timeout{60'000};
  std::chrono::milliseconds diagnosis_budget{120'000};  // For each workload, or each sweep of one.
  std::chrono::milliseconds repeat_budget{180'000};     // For each wrong bit.
  std::uint64_t repeats = std::numeric_limits<std::uint64_t>::max();  // See pb::RunSpec.
  std::optional<Milliseconds> cycle;   // The longest. Only a burn-in has one.
  ReportPointer paused;                // The draft from which the service resumes this burn-in.
  std::vector<ReportPointer> earlier;  // Of launches of the same burn-in, the newest first.
  bool frees_hosts = false;            // Their workers stand by for other runs.
};

// An inconclusive report with a new id, for a run that has not begun.
pb::Report start_report(const RunRequest& request);

// Waits for the workers, runs the workloads in turn, and returns the finished report with no
// replica left running. Throws InputError if a fault names a replica that the workers turn out not
// to have.
pb::Report run(WorkerStreams& streams, const RunRequest& request, pb::Report report,
               RunObserver& observer);

}  // namespace shakedown
