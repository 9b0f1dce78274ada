#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/diagnosis/health/preflight.h"
#include "coordinator/diagnosis/speed/floors.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/planning/sweeps.h"
#include "coordinator/run/timetable.h"
#include "workloads/spec/faults.h"

namespace shakedown {

struct RunRequest {
  std::string title;
  std::vector<pb::Workload> workloads;  // Valid, settled, and at least one.
  std::vector<Slot> slots;              // For each, or none.
  std::set<std::size_t> open_sizes;     // The collectives whose largest message is left to the run.
  std::vector<Floor> floors;
  std::optional<pb::Report> baseline;
  // These four are only for the report. The lists are those of `expected`, by their flags.
  std::string baseline_file;
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
  std::map<std::string, std::vector<std::string>> host_lists;
  Clock::time_point began = Clock::now();
  std::vector<FaultRequest> faults;
  std::vector<SweepPlan> sweeps;
  std::vector<Fleet::ExpectedWorker> workers;  // By rank.
  CoordinatorPlace home = CoordinatorPlace::with_rank_0;
  Expectations expected;
  std::uint64_t seed = 0;
  std::chrono::milliseconds timeout{60'000};
  bool diagnose = true;
  std::chrono::milliseconds diagnosis_budget{120'000};  // For each workload, or each sweep of one.
  bool fail_fast = false;
};

// An inconclusive report with a new id, for a run that has not begun.
pb::Report start_report(const RunRequest& request);

// Waits for the workers, runs the workloads in turn, and returns the finished report with no
// replica left running. Throws InputError if a fault names a replica that the workers turn out not
// to have.
pb::Report run(WorkerStreams& streams, const RunRequest& request, pb::Report report,
               RunObserver& observer);

}  // namespace shakedown
