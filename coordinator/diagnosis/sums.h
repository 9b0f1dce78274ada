#pragma once

#include "coordinator/diagnosis/round.h"

namespace shakedown {

// Checks the all-reduces of a round whose inputs are known to be right: each output's checksum must
// be the sum of the inputs' checksums, and all outputs of a bucket must be equal. Reports the first
// that is not. Outputs that differ name their receivers; equal but wrong ones name nobody.
Findings judge_sums(const RoundRecord& record);

}  // namespace shakedown
