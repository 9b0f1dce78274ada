#include "coordinator/trial/batching.h"

#include <algorithm>
#include <cmath>

#include "proto/protocol.h"

namespace shakedown {
namespace {

// Replicas are given this much work in advance, so that they never wait for the coordinator, but
// never more rounds than could still be recalled if the first of them turned out bad.
constexpr Seconds kWorkAhead = 250ms;
constexpr double kMostRoundsAhead = kRememberedRounds / 2.0;
// One waits to be sent, one runs, one waits to come back.
constexpr double kBatchesAhead = 3;

// In a large fleet, rounds go out and come back in batches that take most of Fleet::hold().
constexpr double kShareOfHold = 0.85;

// A replica's own time is believed only so far: on the CPU it leaves out every wait.
constexpr double kLeastShareOfRoundTime = 0.2;

}  // namespace

// By `round_time` alone, a coordinator that is behind would choose small batches, and their many
// messages would keep it behind.
Batching choose_batching(std::uint32_t batch_so_far, Seconds hold, Seconds round_time,
                         Seconds own_step_time) {
  if (round_time <= Seconds()) return {batch_so_far, 1};
  const Seconds unhindered = std::clamp<Seconds>(kStepsPerRound * own_step_time,
                                                 kLeastShareOfRoundTime * round_time, round_time);
  const double batch =
      std::clamp<double>(std::floor(kShareOfHold * hold / unhindered), batch_so_far,
                         std::floor(kMostRoundsAhead / kBatchesAhead));
  const double ahead =
      std::clamp(std::ceil(kWorkAhead / round_time), kBatchesAhead * batch, kMostRoundsAhead);
  return {static_cast<std::uint32_t>(batch), static_cast<std::uint32_t>(ahead)};
}

}  // namespace shakedown
