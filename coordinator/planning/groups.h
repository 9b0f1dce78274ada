// Which replicas run together: to begin with, and to find where a collective fault lies.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/workload.pb.h"

namespace shakedown {

// Every member is in one group. With an odd number, the last pair has three.
std::vector<Members> form_groups(pb::Workload::Groups kind, const Members& members);

// With the replicas of each host in a row, which keeps the groups of a sharded model within hosts.
Members host_by_host(const Members& members);

// A group runs a workload in one trial or in several turns. Under DataParallel a second moves role
// 0, whose device is otherwise compared with no other. Where a global batch leaves replicas without
// a share, they get one in further turns.
std::uint32_t count_turns(const Graph& graph, std::uint32_t group);
// Its members in one of them, by role.
Members seat(const Graph& graph, Members group, std::uint32_t turn);

// Runs groups that have no replica in common, and says of each whether the fault showed. Returns
// nothing if the search is to be given up.
using TryGroups = std::function<std::optional<std::vector<bool>>(const std::vector<Members>&)>;

struct Location {
  enum class Kind {
    unknown,    // Somewhere among them.
    device,     // One replica.
    host_link,  // The way from one host, or one replica of it, to all other hosts.
    pair,       // The link between two hosts or two replicas, each of which works with others.
    either,     // That, or one of its ends: there was no third to try them with.
  };

  Kind kind = Kind::unknown;
  Members members;
};

// Finds the cause in a group that fails, as a rule in O(log n) tries. `others` may serve as
// partners. Groups keep the order of the replicas, so that neighbours in a ring stay neighbours.
std::optional<Location> regroup(const Members& failing, const Members& others,
                                const TryGroups& try_groups);

// Wrong data that reaches one receiver of a group again and again may come from its device, or from
// the link to one sender. This leaves it a suspect, for regrouping to tell. Other findings stay.
pb::Finding doubt_the_receiver(pb::Finding finding, std::size_t group);

// Gives a finding that had only suspects its culprits, or fewer suspects.
void narrow_down(pb::Finding& finding, const Location& location);

}  // namespace shakedown
