// The checks that judge_round is made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// One computation of a value that ought to be the same every time.
struct ReplicaValue {
  std::uint32_t replica = 0;
  std::uint64_t value = 0;
};

// Both are empty if all values agree.
struct Vote {
  std::vector<std::size_t> outvoted;    // Values, of replicas that are certainly at fault.
  std::vector<std::uint32_t> suspects;  // Replicas that disagree, with no majority among them.
};

// Counts replicas, not values: repeating a wrong value does not make it right. A replica that
// disagrees with itself is at fault; so is one against a strict majority of those that do not.
Vote vote(std::span<const ReplicaValue> values);

// Holds each collective of a segment to its law. The inputs must be known to be right. Reports the
// first that is wrong. Where all should get the same, a wrong output that no other replica has
// names its receiver. Otherwise its whole group are suspects.
Findings judge_collectives(const PlannedWorkload& model, const Schedule& schedule,
                           const Segment& segment, std::span<const RoundRecord> runs);

// The wrong output of such a finding, and a right one.
std::optional<DigestPair> pair_in_sums(const StepPlan& plan, const Schedule& schedule,
                                       const RoundRecord& record, const pb::Finding& finding);

// From the wrong elements that a drill's own checks have found to findings. All numbers are ranks.

// The first fault of each replica; in a `collective`, the first of all.
Findings judge_mismatches(const PlannedWorkload& model, std::span<const RoundRecord> runs);

// For a trial whose first round was right.
Findings judge_warm_up_mismatches(const PlannedWorkload& model,
                                  std::span<const pb::Prepared> warm_ups);

}  // namespace shakedown
