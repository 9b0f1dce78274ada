#include "coordinator/run/teardown.h"

#include <algorithm>

#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr Milliseconds kGpuExitTimeout = 10s;  // The driver takes its time to free much memory.
constexpr Milliseconds kKillTimeout = 800ms;
constexpr Milliseconds kHurriedKillTimeout = 150ms;

bool have_ended(const Fleet& fleet, const Members& members) {
  return std::ranges::none_of(members,
                              [&](const Member& member) { return fleet.replica(member.id).alive; });
}

// A process that is stuck in the driver outlasts SIGKILL. The report does not wait for it.
void kill_the_rest(Fleet& fleet, RunObserver& observer, ReportBuilder& builder) {
  for (const Member& member : fleet.members()) {
    if (fleet.replica(member.id).alive) fleet.stop(member.id, 0ms);
  }
  fleet.await(
      kKillTimeout, [&] { return have_ended(fleet, fleet.members()); }, kHurriedKillTimeout);
  builder.refresh();
  for (const Member& member : fleet.members()) {
    if (!fleet.replica(member.id).alive || builder.are_fit({member}) || observer.interruption())
      continue;
    pb::ReplicaError& error =
        *builder.report().mutable_replicas(static_cast<int>(member.id))->add_errors();
    error.set_library("process");
    error.set_status(kStalledStatus);
    error.set_message("SIGKILL had not ended it when the run did");
  }
}

// No experiment changes these causes.
bool has_a_final_cause(const std::string& host, const ReportBuilder& builder) {
  return std::ranges::all_of(builder.findings(), [&](const F& finding) {
    return finding.severity() != F::ERROR || !contains(finding.hosts(), host) ||
           finding.cause() != F::UNKNOWN;
  });
}

}  // namespace

void drop_wanted_hosts(const Fleet& fleet, RunObserver& observer, ReportBuilder& builder) {
  for (const std::string& host : observer.wanted_hosts()) {
    const bool has_failed = std::ranges::any_of(builder.findings(), [&](const F& finding) {
      return finding.severity() == F::ERROR && blames_hardware(finding) &&
             contains(finding.hosts(), host);
    });
    if (has_failed && !builder.has_dropped(host) &&
        contains(builder.fit(fleet.members()), host, &Member::host))
      builder.drop_host(host);
  }
}

void release_dropped_hosts(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                           const RepeatExperiments& repeats, bool during_a_workload) {
  if (!builder.has_error() || builder.has_pending() || builder.fit(fleet.members()).empty()) return;
  const auto is_in_use = [&](const Member& member) {
    return repeats.is_using(member.id) || (during_a_workload && fleet.replica(member.id).alive &&
                                           !repeats.has_finished_with(member.id));
  };
  for (const Members& host : by_host(fleet.members())) {
    if (!builder.fit(host).empty() || std::ranges::any_of(host, is_in_use) ||
        std::ranges::all_of(host, [&](const Member& one) { return fleet.is_lost(one.id); }) ||
        (during_a_workload && !has_a_final_cause(host[0].host, builder)))
      continue;
    fleet.release(host[0].host);
    observer.on_note(host[0].host + " has no replica left in this run, and is free for a retest");
  }
}

void stop_replicas(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                   Milliseconds step_timeout) {
  Members leaving = builder.fit(fleet.members());
  std::erase_if(leaving, [&](const Member& member) {
    const Fleet::Replica& replica = fleet.replica(member.id);
    return replica.generation == 0 || replica.stopped || observer.interruption();
  });
  const Milliseconds timeout =
      fleet.on_cpu() ? step_timeout : std::max(step_timeout, kGpuExitTimeout);
  for (const Member& member : leaving) fleet.stop(member.id, 2 * timeout);
  fleet.await(timeout, [&] { return have_ended(fleet, leaving); });
  builder.refresh();
  Findings findings;
  for (const Member& member : observer.interruption() ? Members() : builder.fit(leaving)) {
    const std::optional<pb::Exited>& ending = fleet.replica(member.id).ending;
    if (ending && ending->status().code() == 0) continue;
    pb::Finding& finding = findings.emplace_back(ending ? start_finding(F::CRASH, ending->status())
                                                        : start_finding(F::HANG));
    finding.set_summary(finding.summary() + " in teardown");
    accuse(finding, {member});
  }
  builder.add(findings);
  kill_the_rest(fleet, observer, builder);
}

}  // namespace shakedown
