// What the facts of one round add up to, over all its replicas.
#pragma once

#include <string>

#include "coordinator/trial/trial_spec.h"

namespace shakedown {

// By that replica's own clock.
Seconds slowest_step(const RoundRecord& record);

// Of a replica in a step, for collectives.
Seconds mean_wait(const RoundRecord& record);

// After the round's first step, in hexadecimal. Empty if the workload gives none.
std::string digest_of_weights(const RoundRecord& record);

}  // namespace shakedown
