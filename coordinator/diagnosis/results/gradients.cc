#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/ranges.h"
#include "coordinator/diagnosis/results/round.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

// Later rounds draw other weights, and their gradients may be this much larger before they clamp.
constexpr double kHeadroom = 64;
constexpr int kLargestExponent = 100;  // A replica scales in fp32.

}  // namespace

std::vector<double> agree_on_scales(std::span<const pb::Prepared> warm_ups) {
  const double limit = 0x1p31 / static_cast<double>(warm_ups.size());
  std::vector<double> scales;
  for (int parameter = 0; parameter < warm_ups.front().largest_gradients_size(); ++parameter) {
    std::vector<double> largest;
    for (const pb::Prepared& replica : warm_ups)
      largest.push_back(replica.largest_gradients(parameter));
    const double usual = median(largest, Middle::upper);
    const int exponent = std::ilogb(limit / kHeadroom / (usual > 0 ? usual : 1));
    scales.push_back(std::ldexp(1, std::clamp(exponent, -kLargestExponent, kLargestExponent)));
  }
  return scales;
}

std::optional<std::string> find_vacuous_step(const RoundRecord& record) {
  for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
    bool finite = true;
    const bool vacuous = std::ranges::all_of(record.facts, [&](const pb::RoundFacts& facts) {
      const pb::StepFacts& step = facts.steps(phase);
      finite = finite && step.non_finite_gradients() == 0;
      return step.nonzero_gradients() == 0 || step.non_finite_gradients() > 0;
    });
    if (!vacuous) continue;
    return fmt::format(
        "in step {} the gradients are {} on every replica, so their agreement proves nothing; "
        "try a wider precision or a shallower model",
        record.round * kStepsPerRound + phase, finite ? "all zero" : "not finite");
  }
  return std::nullopt;
}

}  // namespace shakedown
