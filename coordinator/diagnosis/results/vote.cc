#include <map>
#include <optional>
#include <set>

#include "coordinator/diagnosis/results/round_checks.h"

namespace shakedown {
namespace {

std::optional<std::uint64_t> strict_majority(const std::vector<std::uint64_t>& values) {
  std::map<std::uint64_t, std::size_t> counts;
  for (const std::uint64_t value : values) {
    if (2 * ++counts[value] > values.size()) return value;
  }
  return std::nullopt;
}

}  // namespace

Vote vote(std::span<const ReplicaValue> values) {
  std::map<std::uint32_t, std::set<std::uint64_t>> by_replica;
  std::vector<std::uint64_t> all_values;
  for (const ReplicaValue& one : values) {
    by_replica[one.replica].insert(one.value);
    all_values.push_back(one.value);
  }
  std::vector<std::uint32_t> steady;
  std::vector<std::uint64_t> steady_values;
  for (const auto& [replica, own] : by_replica) {
    if (own.size() > 1) continue;
    steady.push_back(replica);
    steady_values.push_back(*own.begin());
  }

  // With no steady replica all are at fault anyway, and the values only tell which step was wrong.
  const std::optional<std::uint64_t> right =
      strict_majority(steady.empty() ? all_values : steady_values);
  Vote result;
  if (!right) result.suspects = steady;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool wrong = right ? values[i].value != *right : by_replica[values[i].replica].size() > 1;
    if (wrong) result.outvoted.push_back(i);
  }
  return result;
}

}  // namespace shakedown
