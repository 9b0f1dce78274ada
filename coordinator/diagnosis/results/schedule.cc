#include "coordinator/diagnosis/results/schedule.h"

#include <algorithm>
#include <map>

#include "base/ranges.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kTurns = kStepsPerRound + 1;  // A replay can start one turn on.

}  // namespace

Schedule::Schedule(const std::vector<Member>& replicas, const Sharding& sharding)
    : positions_(replicas.size()), sharding_(sharding) {
  sharding_.replicas = replicas.size();
  const bool stays = sharding.is_split() && std::ranges::any_of(replicas, [&](const Member& one) {
                       return one.signature != replicas[0].signature;
                     });
  std::map<std::string, std::uint32_t> groups;
  std::map<std::pair<std::uint32_t, std::string>, int> seen_on_host;
  std::vector<int> index_on_host(replicas.size());
  for (std::uint32_t replica = 0; replica < replicas.size(); ++replica) {
    const auto [entry, fresh] = groups.emplace(
        stays ? std::to_string(replica) : replicas[replica].signature, classes_.size());
    if (fresh) classes_.emplace_back();
    classes_[entry->second].push_back(replica);
    index_on_host[replica] = seen_on_host[{entry->second, replicas[replica].host}]++;
  }
  for (std::uint32_t group = 0; group < classes_.size(); ++group) {
    ReplicaIds& members = classes_[group];
    // Every host's first replica, then every host's second, and so on.
    std::ranges::sort(members, [&](std::uint32_t a, std::uint32_t b) {
      return std::tie(index_on_host[a], replicas[a].host) <
             std::tie(index_on_host[b], replicas[b].host);
    });
    for (std::uint32_t position = 0; position < members.size(); ++position)
      positions_[members[position]] = {group, position};
  }
  for (std::uint32_t turn = 0; turn < kTurns && sharding.is_split() && !stays; ++turn)
    roles_.push_back(mapped(std::views::iota(0U, sharding_.replicas), sharding_.in_turn(turn)));
}

std::uint32_t Schedule::shard(std::uint32_t replica, std::uint32_t turn) const {
  if (!roles_.empty()) return roles_.at(turn)[replica];
  const ReplicaIds& members = classes_[positions_[replica].group];
  return members[(positions_[replica].position + turn) % members.size()];
}

}  // namespace shakedown
