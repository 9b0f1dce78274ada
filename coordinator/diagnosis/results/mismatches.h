// From the wrong elements that a drill's own checks have found to findings. All numbers are ranks.
#pragma once

#include <span>

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// The first fault of each replica; in a `collective`, the first of all.
Findings judge_mismatches(const PlannedWorkload& model, std::span<const RoundRecord> runs);

// For a trial whose first round was right.
Findings judge_warm_up_mismatches(const PlannedWorkload& model,
                                  std::span<const pb::Prepared> warm_ups);

}  // namespace shakedown
