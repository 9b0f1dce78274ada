#include "coordinator/trial/round_figures.h"

#include <fmt/format.h>

#include <algorithm>

#include "proto/protocol.h"

namespace shakedown {

Seconds slowest_step(const RoundRecord& record) {
  const auto slowest = std::ranges::max_element(record.facts, {}, &pb::RoundFacts::step_ns);
  return Seconds(1e-9 * static_cast<double>(slowest->step_ns()));
}

Seconds mean_wait(const RoundRecord& record) {
  double nanoseconds = 0;
  for (const pb::RoundFacts& facts : record.facts) {
    for (const pb::StepFacts& step : facts.steps())
      nanoseconds += static_cast<double>(step.waited_ns());
  }
  return Seconds(1e-9 * nanoseconds / static_cast<double>(kStepsPerRound * record.facts.size()));
}

std::string digest_of_weights(const RoundRecord& record) {
  std::uint64_t digest = 0;
  for (const pb::RoundFacts& facts : record.facts) digest += facts.steps(0).weights();
  return digest == 0 ? "" : fmt::format("{:016x}", digest);
}

}  // namespace shakedown
