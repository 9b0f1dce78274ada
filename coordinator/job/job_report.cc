// The part of JobJudge that writes the report.
#include <fmt/format.h>

#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/job/job_judge.h"

namespace shakedown {

// Why the job cannot pass, even if nothing is found.
std::vector<std::string> JobJudge::find_doubts() const {
  std::vector<std::string> doubts;
  if (!signal_.empty()) doubts.push_back("cancelled by " + signal_);
  ReplicaIds absent;
  for (std::uint32_t number = 0; number < attempt_->size(); ++number) {
    const auto rank = attempt_->ranks().find(number);
    if (rank == attempt_->ranks().end()) {
      absent.push_back(number);
    } else if (!rank->second.stopped.empty()) {
      doubts.push_back(fmt::format("the checks in rank {} stopped in step {}: {}", number,
                                   rank->second.steps, rank->second.stopped));
    } else if (is_closed_ && (rank->second.is_lost || !rank->second.is_over())) {
      doubts.push_back(fmt::format("rank {} was not watched to its end", number));
    }
  }
  if (!is_closed_) return doubts;
  if (!absent.empty())
    doubts.push_back(fmt::format(
        "nothing was heard of {}; put `shakedown watch` before the command on every host",
        name_ranks(absent)));
  if (attempt_->ranks().empty()) {
    doubts.emplace_back(
        "no process trained with PyTorch 2.4 or later. A job that replaces PYTHONPATH, starts "
        "Python with -I, -E or -S, or enters a container must have `shakedown watch` after that");
  } else if (std::ranges::none_of(attempt_->ranks(),
                                  [](const auto& one) { return one.second.steps > 0; })) {
    doubts.emplace_back("no training step was seen");
  }
  return doubts;
}

pb::Report JobJudge::snapshot() {
  pb::Report report = first_;
  report.clear_inconclusive();
  report.set_seconds(std::chrono::duration<double>(now_).count());
  const Members everyone = members();
  for (F& finding : findings()) {
    add_conditions(finding, hardware_, everyone);
    const auto key = std::pair{static_cast<int>(finding.kind()), finding.line()};
    finding.set_seconds(first_seen_.emplace(key, report.seconds()).first->second);
    *report.add_findings() = std::move(finding);
  }
  const bool has_error = contains(report.findings(), F::ERROR, &F::severity);
  if (!is_closed_) report.add_inconclusive(kUnfinished);
  for (const std::string& doubt : find_doubts())
    has_error ? report.add_not_covered(doubt) : report.add_inconclusive(doubt);
  for (const auto& gaps :
       {attempt_->gaps(), std::vector(gaps_.begin(), gaps_.end()), hardware_gaps(hardware_)})
    report.mutable_not_covered()->Add(gaps.begin(), gaps.end());

  pb::WorkloadResult& result = *report.mutable_workloads(0);
  result.set_verdict(has_error                       ? pb::FAIL
                     : report.inconclusive().empty() ? pb::PASS
                                                     : pb::INCONCLUSIVE);
  result.set_seconds(report.seconds());
  if (const std::optional<double> step_ms = attempt_->step_ms()) result.set_step_ms(*step_ms);
  for (const auto& [number, rank] : attempt_->ranks()) {
    result.set_steps(std::max(result.steps(), rank.steps));
    result.set_checked_bytes(result.checked_bytes() + rank.checked_bytes);
  }
  add_replicas_and_hosts(report);
  for (const auto& [id, gpu] : hardware_.devices()) *report.add_devices() = gpu.info;
  decide_verdicts(report);
  return report;
}

void JobJudge::add_replicas_and_hosts(pb::Report& report) const {
  std::set<std::string> hosts;
  for (const Member& member : members()) {
    pb::ReplicaResult& replica = *report.add_replicas();
    replica.set_replica(member.id);
    replica.set_host(member.host);
    replica.set_device(member.device);
    replica.set_backend(is_gpu(member.device) ? "cuda" : "cpu");
    // A job that has failed has not tested its hosts to the end.
    replica.set_verdict(report.workloads(0).verdict() == pb::PASS ? pb::PASS : pb::INCONCLUSIVE);
    const auto rank = attempt_->ranks().find(attempt_->size() == 1 ? 0 : member.id);
    if (rank == attempt_->ranks().end()) continue;
    replica.set_pid(rank->second.identity.pid());
    replica.set_steps(rank->second.steps);
    replica.set_checked_bytes(rank->second.checked_bytes);
    if (const auto& failure = rank->second.failure;
        failure && failure->state() == pb::RankFailure::UNCAUGHT) {
      pb::ReplicaError& error = *replica.add_errors();
      error.set_workload(kJob);
      error.set_library("python");
      error.set_status(failure->type());
      error.set_message(failure->message());
      error.set_call(failure->stack().line());
    }
    if (!hosts.insert(member.host).second) continue;
    pb::HostResult& host = *report.add_hosts();
    if (hardware_.hosts().contains(member.host)) host = hardware_.hosts().at(member.host);
    host.set_host(member.host);
  }
}

}  // namespace shakedown
