#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/control/fleet.h"
#include "coordinator/diagnosis/findings.h"
#include "coordinator/diagnosis/schedule.h"

namespace shakedown {

struct TrialOptions {
  std::uint64_t seed = 0;
  std::chrono::milliseconds timeout{60'000};
  bool diagnose = true;
  std::vector<pb::Fault> faults;  // Passed on to the replicas, and read by nothing else.
};

struct TrialResult {
  pb::WorkloadResult workload;
  Findings findings;
  std::vector<std::string> inconclusive;
  std::vector<pb::ReplicaResult> replicas;  // With their steps, bytes and errors only.
  Schedule schedule;                        // Empty if the replicas never got that far.
};

// Runs one workload on all replicas. After a pass they are ready for the next trial; after anything
// else their processes are gone.
TrialResult run_trial(Fleet& fleet, RunObserver& observer, const pb::Workload& workload,
                      const Model& model, const TrialOptions& options);

}  // namespace shakedown
