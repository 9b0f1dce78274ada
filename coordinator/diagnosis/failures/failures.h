// From the errors, exits and flight recorders of a trial's replicas to findings.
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

enum class Phase { warm_up, connect, steps, finish };

// For how long a replica must have been without progress, or its process frozen.
struct StallLimits {
  std::chrono::milliseconds quiet{};
  std::chrono::milliseconds frozen{};
};

// The ranks that are frozen, or that wait for nobody and yet make no progress: in the steps, those
// whose device has not produced its input to the oldest unfinished all-reduce.
std::vector<std::uint32_t> find_stuck(std::span<const ReplicaOutcome> outcomes, Phase phase,
                                      StallLimits limits);

// A HANG for each of those; one against no host if all devices stopped in the same place.
Findings judge_hangs(const PlannedWorkload& model, const Members& members,
                     std::span<const ReplicaOutcome> outcomes, Phase phase, StallLimits limits);

// For a trial that has stopped although nobody is stuck. All its replicas are suspects.
pb::Finding collective_timeout(const PlannedWorkload& model, const Members& members,
                               std::span<const ReplicaOutcome> outcomes, Phase phase,
                               std::chrono::milliseconds silence);

}  // namespace shakedown
