// From the flight recorders of a trial that has stopped to the replicas that hold it up.
#pragma once

#include "coordinator/diagnosis/failures/failures.h"

namespace shakedown {

enum class Phase { warm_up, connect, steps, finish };

// For how long a replica must have been without progress, or its process frozen.
struct StallLimits {
  std::chrono::milliseconds quiet{};
  std::chrono::milliseconds frozen{};
};

// The ranks that are frozen, or that wait for nobody and yet make no progress: in the steps, those
// whose device has not produced its input to the oldest unfinished all-reduce.
std::vector<std::uint32_t> find_stuck(std::span<const ReplicaOutcome> outcomes, Phase phase,
                                      StallLimits patience);

// A HANG for each of those; one against no host if all devices stopped in the same place.
Findings judge_hangs(const PlannedWorkload& model, const Members& members,
                     std::span<const ReplicaOutcome> outcomes, Phase phase, StallLimits patience);

// For a trial that has stopped although nobody is stuck. All its replicas are suspects.
pb::Finding collective_timeout(const Members& members, std::span<const ReplicaOutcome> outcomes,
                               Phase phase, std::chrono::milliseconds silence);

}  // namespace shakedown
