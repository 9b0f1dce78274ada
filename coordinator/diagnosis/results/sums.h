#pragma once

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// Holds each collective of a segment to its law. The inputs must be known to be right. Reports the
// first that is wrong. A wrong output that no other replica has names its receiver; otherwise its
// whole group are suspects.
Findings judge_collectives(const PlannedWorkload& model, const Segment& segment,
                           std::span<const RoundRecord> runs);

// The wrong output of such a finding, and a right one.
std::optional<DigestPair> pair_in_sums(const StepPlan& plan, const RoundRecord& record,
                                       const pb::Finding& finding);

}  // namespace shakedown
