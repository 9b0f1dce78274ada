#include "coordinator/run/resumption.h"

#include <set>

#include "coordinator/diagnosis/verdict/verdict.h"

namespace shakedown {
namespace {

// A launcher takes a few seconds to end its ranks, and silent workers are given up one by one.
constexpr double kSecondsOfAnEnd = 10;
constexpr double kSecondsOfAnOutage = 40;

using IdSet = std::set<std::uint32_t>;

// The replicas whose workers were lost only because the run was.
IdSet lost_with_the_run(const pb::Report& report, bool is_launch) {
  const double window = hosts_still_in(report).empty() ? kSecondsOfAnOutage : kSecondsOfAnEnd;
  IdSet blameless;
  IdSet sudden;
  IdSet faulty;
  std::set<std::string> hosts_of_the_sudden;
  for (const F& finding : report.findings()) {
    for (const std::uint32_t id : finding.replicas()) {
      const pb::ReplicaResult& replica = report.replicas(static_cast<int>(id));
      const double ago = report.schedule().served_seconds() - replica.dropped_at();
      if (finding.kind() != F::WORKER_LOST) {
        if (finding.severity() == F::ERROR && blames_hardware(finding)) faulty.insert(id);
      } else if (!blames_hardware(finding)) {
        if (ago <= window && !replica.device().empty()) blameless.insert(id);
      } else if (is_launch && ago <= kSecondsOfAnEnd) {
        sudden.insert(id);
        hosts_of_the_sudden.insert(replica.host());
      }
    }
  }
  if (hosts_of_the_sudden.size() > 1) blameless.merge(sudden);
  std::erase_if(blameless, [&](std::uint32_t id) { return faulty.contains(id); });
  return blameless;
}

void withdraw_losses(const IdSet& back, pb::Report& report) {
  remove_from(*report.mutable_findings(), [&](const F& finding) {
    return finding.kind() == F::WORKER_LOST && !finding.replicas().empty() &&
           std::ranges::all_of(finding.replicas(), [&](auto id) { return back.contains(id); });
  });
  for (F& finding : *report.mutable_findings()) {
    if (finding.kind() != F::WORKER_LOST || finding.replicas().empty()) continue;
    remove_from(*finding.mutable_replicas(), [&](std::uint32_t id) { return back.contains(id); });
    finding.clear_hosts();
    for (const std::uint32_t id : finding.replicas())
      add_host(finding, report.replicas(static_cast<int>(id)).host());
  }
  for (const std::uint32_t id : back) {
    pb::ReplicaResult& replica = *report.mutable_replicas(static_cast<int>(id));
    replica.clear_dropped_at();
    remove_from(*replica.mutable_errors(),
                [](const pb::ReplicaError& error) { return error.library() == kWorkerLibrary; });
  }
  const std::vector<std::string> hosts = hosts_still_in(report);
  for (pb::HostResult& host : *report.mutable_hosts()) {
    if (contains(hosts, host.host())) host.clear_released();
  }
}

// The others may have finished a workload or two after the first worker had gone.
void go_back_for(const IdSet& back, pb::Report& report) {
  pb::Schedule& schedule = *report.mutable_schedule();
  const std::uint32_t workloads = report.workloads_size();
  std::uint32_t most = 0;
  for (const pb::ReplicaResult& replica : report.replicas())
    most = std::max(most, replica.workloads_completed());
  std::uint32_t missed = 0;
  for (const std::uint32_t id : back) {
    const pb::ReplicaResult& replica = report.replicas(static_cast<int>(id));
    missed = std::max(missed, most - replica.workloads_completed());
    schedule.set_served_seconds(std::min(schedule.served_seconds(), replica.dropped_at()));
  }
  if (missed == 0) return;
  const std::uint32_t position = (schedule.cycle() - 1) * workloads + schedule.workload() - missed;
  schedule.set_cycle(position / workloads + 1);
  schedule.set_workload(position % workloads);
  schedule.clear_suite_ends();
  schedule.clear_workload_ends();
  for (pb::ReplicaResult& replica : *report.mutable_replicas())
    replica.set_workloads_completed(std::min(replica.workloads_completed(), most - missed));
}

// A workload has failed too if it only lost those workers.
void withdraw_failures(pb::Report& report) {
  for (pb::WorkloadResult& result : *report.mutable_workloads()) {
    if (result.verdict() == pb::FAIL && std::ranges::none_of(report.findings(), [&](const F& one) {
          return one.severity() == F::ERROR &&
                 (one.workload().empty() || one.workload() == result.name());
        })) {
      result.set_verdict(pb::INCONCLUSIVE);
      remove_from(*result.mutable_trials(),
                  [](const pb::TrialSummary& trial) { return trial.verdict() == pb::FAIL; });
    }
  }
}

bool has_most_replicas_back(const pb::Report& paused, std::span<const pb::Hello> hellos) {
  std::multiset<std::pair<std::string, std::string>> offered;
  for (const pb::Hello& hello : hellos) {
    for (const pb::DeviceInfo& slot : hello.slots()) offered.emplace(hello.host(), slot.device());
  }
  int balance = 0;
  for (const pb::ReplicaResult& replica : paused.replicas()) {
    if (!replica.has_dropped_at())
      balance += offered.extract({replica.host(), replica.device()}) ? 1 : -1;
  }
  return balance > 0;
}

bool is_unfinished_burn_in(const pb::Report& report) {
  const pb::Schedule& schedule = report.schedule();
  const auto known = [&](std::uint32_t id) { return std::cmp_less(id, report.replicas_size()); };
  // A file may have been edited.
  const bool is_sound =
      schedule.cycle() >= 1 && schedule.planned_seconds() > 0 && !report.workloads().empty() &&
      std::cmp_less_equal(schedule.workload(), report.workloads_size()) &&
      std::ranges::all_of(report.replicas(),
                          [&, next = 0U](const pb::ReplicaResult& one) mutable {
                            return one.replica() == next++ &&
                                   one.workloads_completed() <=
                                       (schedule.cycle() - 1) * report.workloads_size() +
                                           schedule.workload();
                          }) &&
      std::ranges::all_of(report.findings(), [&](const F& one) {
        return std::ranges::all_of(one.replicas(), known) &&
               std::ranges::all_of(one.suspects(), known);
      });
  return is_sound && !schedule.complete() && !report.replicas().empty();
}

pb::Report as_paused(pb::Report report, bool is_launch) {
  pb::Schedule& schedule = *report.mutable_schedule();
  // An unfinished run gives the reason for its end last.
  std::string reason = report.inconclusive().empty() ? "" : *report.inconclusive().rbegin();
  if (!reason.empty()) report.mutable_inconclusive()->RemoveLast();
  if (reason == kUnfinished) reason = "the coordinator ended before the run did";
  if (schedule.pauses().empty() || schedule.pauses().rbegin()->has_ended()) {
    const IdSet back = lost_with_the_run(report, is_launch);
    go_back_for(back, report);
    withdraw_losses(back, report);
    withdraw_failures(report);
    pb::Schedule::Pause& pause = *schedule.add_pauses();
    *pause.mutable_began() = schedule.saved();
    pause.set_served_seconds(schedule.served_seconds());
    pause.set_reason(reason);
    pause.set_run_id(report.run_id());
  }
  schedule.clear_ends();
  report.add_inconclusive(kUnfinished);
  decide_verdicts(report);
  return report;
}

}  // namespace

bool may_be_resumed_by(const pb::Schedule& earlier, const pb::Report& report) {
  return report.has_schedule() && earlier.fingerprint() == report.schedule().fingerprint() &&
         std::chrono::seconds(std::time(nullptr) - earlier.saved().seconds()) <= kLongestPause;
}

std::optional<pb::Report> pause_if_possible(const pb::Report& report, bool is_launch) {
  if (!is_unfinished_burn_in(report)) return std::nullopt;
  pb::Report paused = as_paused(report, is_launch);
  return hosts_still_in(paused).empty() ? std::nullopt : std::optional(std::move(paused));
}

std::vector<std::string> hosts_still_in(const pb::Report& report) {
  std::set<std::string> hosts;
  for (const pb::ReplicaResult& replica : report.replicas()) {
    if (!replica.has_dropped_at()) hosts.insert(replica.host());
  }
  return {hosts.begin(), hosts.end()};
}

std::optional<pb::Report> choose_to_resume(std::span<const ReportPointer> earlier,
                                           std::span<const pb::Hello> hellos) {
  for (const ReportPointer& report : earlier) {
    const auto was_in_it = [&](const pb::Hello& hello) {
      return contains(report->hosts(), hello.host(), &pb::HostResult::host);
    };
    if (report->replicas().empty() || std::ranges::none_of(hellos, was_in_it)) continue;
    std::optional<pb::Report> paused = pause_if_possible(*report, true);
    const bool has_no_new_host = std::ranges::all_of(hellos, [&](const pb::Hello& hello) {
      return hello.version().empty() || was_in_it(hello);
    });
    return paused && has_no_new_host && has_most_replicas_back(*paused, hellos) ? paused
                                                                                : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace shakedown
