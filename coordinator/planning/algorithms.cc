#include "coordinator/planning/algorithms.h"

#include <algorithm>

#include "base/ranges.h"

namespace shakedown {
namespace {

// A smaller gain than this is within the noise of the timing.
constexpr double kLargestShareOfTime = 0.995;

// By the median of the replicas, so that one bad device does not choose for the others.
std::uint32_t fastest_candidate(const std::vector<const pb::AlgorithmTimes*>& replicas) {
  std::uint32_t best = 0;
  double least = kLargestShareOfTime;
  for (int candidate = 1; candidate < replicas[0]->seconds_size(); ++candidate) {
    const std::vector<double> shares = mapped(replicas, [&](const pb::AlgorithmTimes* times) {
      return candidate < times->seconds_size() && times->seconds(0) > 0
                 ? times->seconds(candidate) / times->seconds(0)
                 : 0.0;
    });
    if (contains(shares, 0.0) || median(shares, Middle::upper) >= least) continue;
    least = median(shares, Middle::upper);
    best = candidate;
  }
  return best;
}

}  // namespace

Algorithms choose_algorithms(std::span<const pb::Prepared> warm_ups, Algorithms& chosen) {
  std::map<std::string, std::vector<const pb::AlgorithmTimes*>> by_product;
  for (const pb::Prepared& replica : warm_ups) {
    for (const auto& [product, times] : replica.algorithm_times())
      by_product[product].push_back(&times);
  }
  Algorithms timed;
  for (const auto& [product, replicas] : by_product)
    timed.insert(*chosen.emplace(product, fastest_candidate(replicas)).first);
  return timed;
}

}  // namespace shakedown
