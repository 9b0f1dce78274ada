// Who is back when a burn-in resumes.
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <set>

#include "coordinator/run/resumption.h"

namespace shakedown {
namespace {

std::set<std::string> find_rebooted(const pb::Report& paused, const Fleet& fleet) {
  std::map<std::string, std::string> boots;
  for (const pb::Hello& hello : fleet.hellos()) {
    if (!hello.boot_id().empty()) boots[hello.host()] = hello.boot_id();
  }
  const std::vector<std::string> still_in = hosts_still_in(paused);
  std::set<std::string> rebooted;
  for (const pb::HostResult& host : paused.hosts()) {
    if (host.has_boot_id() && boots.contains(host.host()) && boots[host.host()] != host.boot_id() &&
        contains(still_in, host.host()))
      rebooted.insert(host.host());
  }
  return rebooted;
}

void drop(const Members& members, F finding, pb::Report& report) {
  if (members.empty()) return;
  accuse(finding, members);
  for (const Member& member : members)
    report.mutable_replicas(static_cast<int>(member.id))
        ->set_dropped_at(report.schedule().served_seconds());
  finding.set_seconds(report.seconds());
  finding.set_cycle(report.schedule().cycle());
  *report.add_findings() = std::move(finding);
}

F loss(F::Cause cause, const char* summary, const char* action) {
  F finding = start_finding(F::WORKER_LOST);
  finding.set_cause(cause);
  finding.set_summary(summary);
  finding.set_action(action);
  return finding;
}

}  // namespace

void resume(pb::Report& paused, const Fleet& fleet) {
  pb::Schedule::Pause& pause = *paused.mutable_schedule()->mutable_pauses()->rbegin();
  *pause.mutable_ended() = google::protobuf::util::TimeUtil::GetCurrentTime();
  paused.mutable_inconclusive()->RemoveLast();
  remove_from(*paused.mutable_not_covered(), [](const std::string& gap) {
    return gap.ends_with(": not run") || gap.ends_with(": not run at every value");
  });

  const Members still_in = filtered(fleet.members(), [&](const Member& member) {
    return std::cmp_less(member.id, paused.replicas_size()) &&
           !paused.replicas(static_cast<int>(member.id)).has_dropped_at();
  });
  const std::set<std::string> rebooted = find_rebooted(paused, fleet);
  const Members back =
      filtered(still_in, [&](const Member& one) { return !fleet.is_lost(one.id); });
  if (rebooted.size() > 1 && rebooted.size() == by_host(back).size()) {
    F& finding = *paused.add_findings() =
        loss(F::ENVIRONMENT, "All hosts went down during the burn-in",
             "If that was not intended, check the power supply: the load may have tripped it.");
    finding.set_severity(F::WARNING);
    finding.set_seconds(paused.seconds());
  } else {
    for (const Members& host : by_host(back)) {
      if (!rebooted.contains(host[0].host)) continue;
      drop(host,
           loss(F::UNKNOWN, "A host went down during the burn-in, and has booted again",
                "Read its kernel log of the boot before (journalctl -k -b -1) and its BMC's event "
                "log, and check its power supply."),
           paused);
    }
  }
  drop(filtered(still_in, [&](const Member& one) { return fleet.is_lost(one.id); }),
       loss(F::ENVIRONMENT, "Replicas did not come back when the burn-in resumed",
            "Check that their hosts are up and have a worker and all GPUs. Then give those hosts a "
            "burn-in of their own."),
       paused);

  for (const Member& member : fleet.members()) {
    if (std::cmp_less(member.id, paused.replicas_size())) continue;
    pb::ReplicaResult& replica = *paused.add_replicas();
    replica.set_dropped_at(0);
    paused.add_not_covered(fmt::format("{} on {}: it was not there when the burn-in began",
                                       member.device, member.host));
  }
}

}  // namespace shakedown
