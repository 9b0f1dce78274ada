#include "workloads/graph/sharding.h"

#include <algorithm>
#include <numeric>

#include "workloads/graph/expert_parallel.h"

namespace shakedown {
namespace {

bool nests(std::uint32_t one, std::uint32_t other) { return one % other == 0 || other % one == 0; }

std::vector<std::uint32_t> divisors_of(std::uint32_t number) {
  std::vector<std::uint32_t> divisors;
  for (std::uint32_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Where the hosts give no groups, it takes the largest that leave more than one copy.
std::uint32_t hybrid_shards(const std::vector<std::uint32_t>& divisors, std::uint32_t host) {
  if (host > 1 && host < divisors.back()) return *std::ranges::lower_bound(divisors, host);
  return divisors.size() > 2 ? divisors[divisors.size() - 2] : divisors.back();
}

Rotation without_shifts(const Sharding& sharding) {
  std::array sizes = {sharding.shards, sharding.experts, sharding.host, sharding.replicas};
  std::ranges::sort(sizes);
  return {{sizes[0], sizes[1] / sizes[0], sizes[2] / sizes[1], sizes[3] / sizes[2]}};
}

}  // namespace

Rotation Rotation::within(RankGroup group) const {
  Rotation inner = *this;
  std::uint32_t weight = 1;
  for (std::size_t digit = 0; digit < radices.size(); weight *= radices[digit++]) {
    if (weight < group.stride || weight >= group.stride * group.size) inner.radices[digit] = 1;
  }
  return inner;
}

RankGroup Sharding::group(Participants peers) const {
  const std::uint32_t whole_copy = std::max(shards, experts);
  switch (peers) {
    case Participants::everyone: break;
    case Participants::shards: return {1, shards};
    case Participants::copies: return {shards, replicas / shards};
    case Participants::expert_shards: return {experts, whole_copy / experts};
    case Participants::expert_copies: return {whole_copy, replicas / whole_copy};
    case Participants::experts: return {1, experts};
  }
  return {1, replicas};
}

// The turn is counted in the same digits, but with the most significant as the fastest.
Rotation Sharding::in_turn(std::uint32_t turn) const {
  Rotation rotation = without_shifts(*this);
  for (std::size_t digit = rotation.radices.size(); digit-- > 0; turn /= rotation.radices[digit])
    rotation.shifts[digit] = turn % rotation.radices[digit];
  return rotation;
}

Rotation Sharding::from_to(std::uint32_t from, std::uint32_t to) const {
  Rotation rotation = without_shifts(*this);
  for (std::size_t digit = 0; const std::uint32_t radix : rotation.radices) {
    rotation.shifts[digit++] = (to % radix + radix - from % radix) % radix;
    from /= radix;
    to /= radix;
  }
  return rotation;
}

Sharding choose_sharding(const Graph& graph, const std::vector<std::uint32_t>& hosts) {
  Sharding sharding{std::reduce(hosts.begin(), hosts.end())};
  if (!graph.is_sharded() || sharding.replicas == 0) return sharding;
  const std::vector<std::uint32_t> divisors = divisors_of(sharding.replicas);
  const std::uint32_t host = std::ranges::max(hosts);
  if (graph.gathers_weights)
    sharding.shards = graph.hybrid ? hybrid_shards(divisors, host) : sharding.replicas;
  for (const std::uint32_t divisor : divisors) {
    if (sharding.experts >= graph.expert_parallel || divisor > fewest_experts(graph)) break;
    if (nests(divisor, sharding.shards)) sharding.experts = divisor;
  }
  if (std::ranges::min(hosts) == host && nests(host, sharding.shards) &&
      nests(host, sharding.experts))
    sharding.host = host;
  return sharding;
}

}  // namespace shakedown
