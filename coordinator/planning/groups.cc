#include "coordinator/planning/groups.h"

#include <algorithm>
#include <exception>
#include <span>

#include "base/ranges.h"
#include "workloads/kinds/drills.h"

namespace shakedown {
namespace {

using Kind = Location::Kind;
using Units = std::vector<Members>;  // Hosts, or single replicas.

constexpr std::size_t kMostPartners = 3;
constexpr std::size_t kMostToPairOff = 32;

struct SearchStopped : std::exception {};

Members join(std::span<const Members> units) {
  Members all;
  for (const Members& unit : units) append(all, unit);
  std::ranges::sort(all, {}, &Member::id);
  return all;
}

Members join(const Members& a, const Members& b) { return join(Units{a, b}); }

Units singly(const Members& members) {
  return mapped(members, [](const Member& member) { return Members{member}; });
}

class Search {
 public:
  Search(const Members& failing, const Members& others, const TryGroups& try_groups)
      : failing_(failing), everyone_(failing), try_groups_(try_groups) {
    append(everyone_, others);
  }

  // Hosts first: between two replicas alone, a fault of a host looks like that of a device.
  Location among_hosts() const {
    const Units hosts = by_host(failing_);
    if (hosts.size() == 1) return among_devices(failing_);
    const Units ends = find_ends(hosts);
    if (ends.empty()) return {Kind::unknown, failing_};
    if (const Members* alone = first_to_fail(ends)) return among_devices(*alone);
    const Units partners = filtered(by_host(everyone_), [&](const Members& host) {
      return host[0].host != ends[0][0].host && host[0].host != ends[1][0].host;
    });
    return tell_apart(ends, partners, Kind::host_link);
  }

 private:
  Location among_devices(const Members& group) const {
    if (group.size() == 1) return {Kind::device, group};
    const Units ends = find_ends(singly(group));
    if (ends.empty()) return {Kind::unknown, group};
    if (const Members* alone = first_to_fail(ends)) return {Kind::device, *alone};
    const Members partners = filtered(everyone_, [&](const Member& other) {
      return other.host == group[0].host && other.id != ends[0][0].id && other.id != ends[1][0].id;
    });
    return tell_apart(ends, singly(partners), Kind::device);
  }

  // Two units that fail together: the ends of the shortest range that fails.
  Units find_ends(const Units& all) const {
    std::span<const Members> units = all;
    const auto shortest = [&](auto part) {
      std::size_t passes = 1;
      std::size_t count = units.size();
      while (count - passes > 1) {
        const std::size_t middle = (passes + count) / 2;
        (fails(join(part(middle))) ? count : passes) = middle;
      }
      return part(count);
    };
    units = shortest([&](std::size_t count) { return units.first(count); });
    units = shortest([&](std::size_t count) { return units.last(count); });
    if (units.size() > 2 && !fails(join(units.front(), units.back()))) return pair_off(all);
    return {units.front(), units.back()};
  }

  // A link that only a tree uses, or only some rounds, can lie inside every range that fails.
  Units pair_off(const Units& units) const {
    const auto count = static_cast<std::uint32_t>(units.size());
    for (std::uint32_t round = 0; count <= kMostToPairOff && round < rounds_to_meet(count);
         ++round) {
      std::vector<Units> pairs;
      Units groups;
      for (std::uint32_t one = 0; one < count; ++one) {
        if (const std::uint32_t other = partner_of({one, count}, round); one < other)
          groups.push_back(join(pairs.emplace_back(Units{units[one], units[other]})));
      }
      if (const Members* failed = first_to_fail(groups)) return pairs[failed - groups.data()];
    }
    return {};
  }

  // Nobody is named before a like group without it has passed.
  Location tell_apart(const Units& ends, const Units& partners, Kind of_one_end) const {
    if (partners.empty()) return {Kind::either, join(ends)};
    const auto one_end = [&](const Members& end, const Members& partner) {
      return Location{of_one_end, of_one_end == Kind::host_link ? narrow(end, partner) : end};
    };
    // An end that reaches one partner may still fail with the next.
    bool both_work = false;
    for (std::size_t i = 0; i < std::min(partners.size(), kMostPartners); ++i) {
      const bool first = fails(join(ends[0], partners[i]));
      const bool second = fails(join(ends[1], partners[i]));
      if (first != second) return one_end(ends[first ? 0 : 1], partners[i]);
      both_work = both_work || !first;
    }
    if (both_work) return {Kind::pair, join(ends)};
    // If both are at fault, the run finds the second when it goes on without the first.
    if (partners.size() > 1 && !fails(join(partners[0], partners[1])))
      return one_end(ends[0], partners[0]);
    return {Kind::unknown, failing_};
  }

  // The replica whose own adapter is at fault, if the host's others get through.
  Members narrow(Members host, const Members& partner) const {
    while (host.size() > 1) {
      const auto middle = host.begin() + std::ssize(host) / 2;
      const Units halves = {{host.begin(), middle}, {middle, host.end()}};
      const bool first = fails(join(halves[0], partner));
      if (first == fails(join(halves[1], partner))) break;
      host = halves[first ? 0 : 1];
    }
    return host;
  }

  const Members* first_to_fail(const Units& groups) const {
    const std::optional<std::vector<bool>> failed = try_groups_(groups);
    if (!failed) throw SearchStopped();
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (failed->at(i)) return &groups[i];
    }
    return nullptr;
  }

  bool fails(const Members& group) const {
    const Units one = {group};
    return first_to_fail(one) != nullptr;
  }

  const Members& failing_;
  Members everyone_;
  const TryGroups& try_groups_;
};

}  // namespace

std::vector<Members> form_groups(pb::Workload::Groups kind, const Members& members) {
  if (members.empty()) return {};
  Units hosts = by_host(members);
  if (kind == pb::Workload::NODE) return hosts;
  Units groups;
  if (kind == pb::Workload::PAIRS) {
    const Units units = hosts.size() > 1 ? hosts : singly(members);
    for (std::span<const Members> left = units; !left.empty();) {
      const std::size_t count = left.size() <= 3 ? left.size() : 2;
      groups.push_back(join(left.first(count)));
      left = left.subspan(count);
    }
  } else if (kind == pb::Workload::RAILS) {
    for (const Members& host : hosts) {
      // A host that has lost a replica keeps the others on their rails.
      for (std::uint32_t place = 0; place < host.size(); ++place) {
        const std::size_t rail = host[place].rail.value_or(place);
        groups.resize(std::max(groups.size(), rail + 1));
        groups[rail].push_back(host[place]);
      }
    }
    std::erase_if(groups, [](const Members& rail) { return rail.empty(); });
    for (Members& rail : groups) std::ranges::sort(rail, {}, &Member::id);
  } else {
    groups.push_back(members);
  }
  return groups;
}

Members host_by_host(const Members& members) {
  Members all;
  for (const Members& host : by_host(members)) append(all, host);
  return all;
}

std::uint32_t count_turns(const Graph& graph, std::uint32_t group) {
  const std::uint32_t used = graph.replicas_used(group);
  if (used < group) return (group + used - 1) / used;
  return graph.data_parallel && group > 1 ? 2 : 1;
}

Members seat(const Graph& graph, Members group, std::uint32_t turn) {
  if (graph.is_sharded()) return host_by_host(group);
  const std::uint32_t used = graph.replicas_used(group.size());
  std::ranges::rotate(group, group.begin() + (used < group.size() ? turn * used : turn));
  group.resize(used);
  return group;
}

std::optional<Location> regroup(const Members& failing, const Members& others,
                                const TryGroups& try_groups) {
  try {
    return Search(failing, others, try_groups).among_hosts();
  } catch (const SearchStopped&) {
    return std::nullopt;
  }
}

pb::Finding doubt_the_receiver(pb::Finding finding, std::size_t group) {
  if (finding.kind() != F::COLLECTIVE_CORRUPTION || finding.cause() != F::DEVICE || group == 1)
    return finding;
  finding.mutable_suspects()->Swap(finding.mutable_replicas());
  finding.clear_cause();
  finding.clear_explanation();
  finding.set_disposition(F::RETEST);
  finding.set_action(
      "Wrong data reaches this receiver again and again, from its own device or from a link. Run "
      "again with smaller groups (--set groups=pairs) to find which.");
  return finding;
}

void narrow_down(pb::Finding& finding, const Location& location) {
  const ReplicaIds before(finding.suspects().begin(), finding.suspects().end());
  const ReplicaIds found = ids_of(location.members);
  finding.clear_suspects();
  if (location.kind != Kind::unknown)
    finding.set_cause(location.kind == Kind::device ? F::DEVICE : F::LINK);
  if (location.kind == Kind::unknown || location.kind == Kind::either) {
    finding.mutable_suspects()->Add(found.begin(), found.end());
    finding.set_action(location.kind == Kind::either
                           ? "These two fail together, and each works alone. Run again beside a "
                             "third, to tell the link between them from one of its ends."
                           : "Regrouping singled out no device, link or host. Check what they "
                             "share: a switch, a firewall, NCCL's settings.");
    return;
  }
  accuse(finding, location.members);
  for (const std::uint32_t replica : before) {
    if (!std::ranges::binary_search(found, replica)) finding.add_bystanders(replica);
  }
  // A link that carries nothing may only be badly set up; one that changes data is broken.
  finding.set_disposition(finding.kind() == F::COLLECTIVE_CORRUPTION ? F::REPLACE : F::RETEST);
  finding.set_action(location.kind == Kind::device
                         ? "The fault follows this device from group to group. Take it out of "
                           "service, and check its links."
                     : location.kind == Kind::host_link
                         ? "The fault follows this host's link to all others. Check its adapter, "
                           "its cable and its switch port."
                         : "These two fail together, and each works with others. Check the path "
                           "between them: cables, switches, routes and firewalls.");
}

}  // namespace shakedown
