#pragma once

#include "tests/support/reference.h"

namespace shakedown {

// Runs a round on one replica. The step time in its facts must cover a forward pass, and lie within
// the time that the round took.
void expect_a_round_to_time_its_step(TestDevice& test);

}  // namespace shakedown
