#include "coordinator/diagnosis/verdict/sm_coverage.h"

#include <fmt/format.h>

#include <algorithm>

namespace shakedown {

void SmCoverage::add(const RoundRecord& record) {
  for (std::size_t rank = 0; rank < record.facts.size(); ++rank) {
    for (const pb::StepFacts& step : record.facts[rank].steps()) {
      if (step.sms() == 0) continue;
      counts_.resize(record.facts.size());
      counts_[rank] = {std::max(counts_[rank].tested, step.sms_tested()), step.sms()};
    }
  }
}

std::optional<std::uint32_t> SmCoverage::fewest() const {
  if (counts_.empty()) return std::nullopt;
  return std::ranges::min(counts_, {}, &Count::tested).tested;
}

std::optional<std::string> SmCoverage::find_doubt(const Members& members) const {
  for (std::size_t rank = 0; rank < counts_.size(); ++rank) {
    const auto [tested, all] = counts_[rank];
    if (tested == 0) return fmt::format("replica {} has none of these units", members[rank].id);
    if (tested < all)
      return fmt::format("only {} of the {} SMs of replica {} took part", tested, all,
                         members[rank].id);
  }
  return std::nullopt;
}

}  // namespace shakedown
