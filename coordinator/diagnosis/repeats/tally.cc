#include "coordinator/diagnosis/repeats/tally.h"

#include <algorithm>

namespace shakedown {

void CallTally::add(const pb::Repeated& batch) {
  const std::uint64_t before = wrong();
  calls_ += batch.calls();
  seconds_ += batch.seconds();
  failed_ += batch.wrong_calls();
  for (const auto& [digest, count] : batch.digests()) digests_[digest] += count;
  for (const auto& [sm, count] : batch.outvoted()) outvoted_[sm] += count;
  if (wrong() > before) ++wrong_batches_;
}

std::uint64_t CallTally::wrong() const {
  if (calls_ - failed_ <= 1) return failed_;
  const std::optional<std::uint64_t> digest = usual();
  return digest ? other_than(*digest) : calls_;
}

std::optional<std::uint64_t> CallTally::usual() const {
  const auto most =
      std::ranges::max_element(digests_, {}, [](const auto& entry) { return entry.second; });
  if (most == digests_.end() || most->second < 2) return std::nullopt;
  return most->first;
}

std::uint64_t CallTally::batch_size(double wanted) const {
  constexpr double kFewestCalls = 3;
  constexpr double kGrowth = 4;
  constexpr double kLongestSeconds = 0.25;
  const auto so_far = static_cast<double>(calls_);
  const double in_time = so_far * kLongestSeconds / std::max(seconds_, 1e-6);
  return static_cast<std::uint64_t>(
      std::max(kFewestCalls, std::min({wanted, kGrowth * so_far, in_time})));
}

}  // namespace shakedown
