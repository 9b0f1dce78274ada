// How a burn-in goes on from the last report of a run that was lost.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "coordinator/fleet/fleet.h"

namespace shakedown {

using ReportPointer = std::shared_ptr<const pb::Report>;

// For the lists of a message.
template <class List, class Predicate>
void remove_from(List& list, Predicate is_removed) {
  list.erase(std::remove_if(list.begin(), list.end(), is_removed), list.end());
}

// A new launch does not resume a burn-in that was lost longer ago, and looks at no more reports.
inline constexpr std::chrono::hours kLongestPause{24};
inline constexpr std::size_t kMostEarlierLaunches = 16;

// Whether it is a recent burn-in of the same work as this new report's.
bool may_be_resumed_by(const pb::Schedule& earlier, const pb::Report& report);

// The report of an unfinished burn-in as a draft that waits; nothing if it is another, or has no
// replica to go on with. The workers that went down with the coordinator or with their launcher are
// no finding, and what they have missed will be run again. `is_launch` says that the workers were
// ranks of one launcher, which may have killed them all.
std::optional<pb::Report> pause_if_possible(const pb::Report& report, bool is_launch);

// The hosts that have a replica which the run has not dropped.
std::vector<std::string> hosts_still_in(const pb::Report& report);

// The paused burn-in that a new launch continues, if any. `earlier` are those that it may resume,
// the newest first. Only the newest that had one of these hosts counts, and only if it had all of
// them and most of its replicas are back.
std::optional<pb::Report> choose_to_resume(std::span<const ReportPointer> earlier,
                                           std::span<const pb::Hello> hellos);

// Ends the pause. It gives a finding to each host that has not come back or has rebooted, drops its
// replicas, and keeps out the devices that are new.
void resume(pb::Report& paused, const Fleet& fleet);

}  // namespace shakedown
