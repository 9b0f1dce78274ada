// Which of the addresses in the ranks' greetings a run uses.
#include <algorithm>
#include <map>
#include <set>

#include "base/hosts/ip_address.h"
#include "base/ranges.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {
namespace {

using Interface = pb::Greeting::Interface;

bool is_on_subnet(const std::string& address, const Interface& interface) {
  return share_a_prefix(address, interface.address(), interface.prefix_length());
}

// What one family of addresses offers a run.
struct Family {
  std::string reached_at;  // Rank 0's address at which a rank has reached it.
  std::string best;        // Rank 0's address on the subnet that most ranks are on.
  bool serves_all = true;  // Each rank is on that subnet, or has an address that may be routed.
};

Family survey(const std::vector<const pb::Greeting*>& ranks, bool ipv6) {
  std::map<std::string, std::set<std::string>> hosts_at;
  for (const pb::Greeting* rank : ranks) {
    for (const Interface& one : rank->interfaces()) hosts_at[one.address()].insert(rank->host());
  }
  const auto is_own = [&](const Interface& one) {
    return is_ipv6_address(one.address()) == ipv6 && hosts_at[one.address()].size() == 1;
  };
  const auto& candidates = ranks.front()->interfaces();
  Family family;
  std::ptrdiff_t most = 0;
  for (const Interface& candidate : filtered(candidates, is_own)) {
    const std::ptrdiff_t near = std::ranges::count_if(ranks, [&](const pb::Greeting* rank) {
      return std::ranges::any_of(rank->interfaces(), [&](const Interface& one) {
        return is_on_subnet(one.address(), candidate);
      });
    });
    if (near <= most) continue;
    most = near;
    family.best = candidate.address();
  }
  for (const pb::Greeting* rank : ranks) {
    const std::string& reached = rank->reached_at();
    if (family.reached_at.empty() && is_ipv6_address(reached) == ipv6 &&
        contains(candidates, reached, [](const Interface& one) { return one.address(); }))
      family.reached_at = reached;
    const bool routed = std::ranges::any_of(rank->interfaces(), [&](const Interface& one) {
      return is_own(one) && !is_link_local(one.address());
    });
    family.serves_all = family.serves_all && (routed || most == std::ssize(ranks));
  }
  return family;
}

}  // namespace

std::string choose_coordinator_address(const std::vector<pb::Greeting>& greetings) {
  std::vector<const pb::Greeting*> ranks;
  for (const pb::Greeting& rank : greetings) {
    if (!rank.absent()) ranks.push_back(&rank);
  }
  const Family four = survey(ranks, false);
  const Family six = survey(ranks, true);
  // A rank that came by IPv6 has no IPv4 route to rank 0, or was told not to use it.
  if (!six.reached_at.empty() && (four.reached_at.empty() || six.serves_all)) return six.reached_at;
  if (!four.reached_at.empty()) return four.reached_at;
  const std::string& host = greetings.front().host();
  if (std::ranges::all_of(ranks, [&](const pb::Greeting* rank) { return rank->host() == host; }))
    return own_loopback();
  const bool ipv6 = four.best.empty() || (!four.serves_all && six.serves_all);
  std::string best = ipv6 ? six.best : four.best;
  if (best.empty())
    throw std::runtime_error(host + " has no address of its own for the other hosts to reach");
  return best;
}

std::string address_near(const pb::Greeting& rank, const std::string& coordinator) {
  const std::vector<Interface> own = filtered(rank.interfaces(), [&](const Interface& one) {
    return is_ipv6_address(one.address()) == is_ipv6_address(coordinator);
  });
  if (is_loopback_address(coordinator) || own.empty()) return {};
  const auto near = std::ranges::find_if(
      own, [&](const Interface& one) { return is_on_subnet(coordinator, one); });
  return (near == own.end() ? own.front() : *near).address();
}

}  // namespace shakedown
