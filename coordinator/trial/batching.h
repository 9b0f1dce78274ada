#pragma once

#include <cstdint>

#include "coordinator/trial/trial_spec.h"

namespace shakedown {

// How rounds are handed out, in rounds.
struct Batching {
  std::uint32_t batch = 1;  // In one message.
  std::uint32_t ahead = 1;  // Handed out and not yet judged.
};

// `round_time` includes every wait, and is 0 while unknown. `own_step_time` is what the slowest
// replica needs for a step by its own clock. A batch is never smaller than `batch_so_far`.
Batching choose_batching(std::uint32_t batch_so_far, Seconds hold, Seconds round_time,
                         Seconds own_step_time);

}  // namespace shakedown
