#pragma once

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// Checks the all-reduces of a round whose inputs are known to be right: each output's checksum must
// be the sum of the inputs' checksums, and all outputs of a bucket must be equal. Reports the first
// that is not. A wrong output that no other replica has names its receiver; else all are suspects.
Findings judge_sums(const RoundRecord& record);

// A replica whose output of that bucket is right.
std::optional<std::uint32_t> find_right_sum(const RoundRecord& record, int phase, int bucket);

}  // namespace shakedown
