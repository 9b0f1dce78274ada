// From the errors and exits of a trial's replicas to findings.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/control.pb.h"

namespace shakedown {

// Where a replica stands.
struct ReplicaOutcome {
  std::optional<pb::Failure> failure;  // With at least one error.
  pb::Recorder recorder;
  int unanswered = 0;                 // Commands; with none, it only waits for the coordinator.
  std::chrono::milliseconds quiet{};  // Since its last progress.
};

struct FailureFindings {
  Findings findings;
  std::vector<std::string> inconclusive;  // Failures of this program itself.
};

// An error that like replicas were spared is a finding against that replica, or its host if it
// struck all there. One that most share is one finding, against no host. The replicas that had none
// are bystanders, and so are those whose all-reduce failed only because a peer did. `outcomes` is
// by rank.
FailureFindings judge_failures(const PlannedWorkload& model, const Members& members,
                               std::span<const ReplicaOutcome> outcomes);

// Some schedulers cancel a job by signalling all its processes. Removes what that explains.
void excuse_cancellation(std::span<ReplicaOutcome> outcomes);

}  // namespace shakedown
