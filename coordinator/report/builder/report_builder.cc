#include "coordinator/report/builder/report_builder.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/health/preflight.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/planning/cycles.h"

namespace shakedown {
namespace {

// A snapshot costs about 10 microseconds a replica.
constexpr Milliseconds kSnapshotInterval = 500ms;
constexpr Milliseconds kSnapshotIntervalForEachReplica = 2ms;
constexpr Milliseconds kLongestSnapshotInterval = 4s;

bool is_error(const pb::Finding& finding) { return finding.severity() == F::ERROR; }

bool equal(const pb::Finding& a, const pb::Finding& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

// Those that an earlier cycle has had already.
Findings without_repeats(Findings fresh, const auto& known) {
  std::erase_if(fresh, [&](const pb::Finding& finding) {
    return std::ranges::any_of(known, [&](const pb::Finding& old) {
      return old.cycle() > 0 && is_same_fault(finding, old);
    });
  });
  return fresh;
}

}  // namespace

ReportBuilder::ReportBuilder(Fleet& fleet, RunObserver& observer, pb::Report report)
    : fleet_(fleet), observer_(observer), report_(std::move(report)) {
  report_.clear_inconclusive();
  *report_.mutable_started() = google::protobuf::util::TimeUtil::GetCurrentTime();
}

void ReportBuilder::take_over(pb::Report earlier) {
  began_ = Clock::now() - std::chrono::duration_cast<Clock::duration>(
                              std::chrono::duration<double>(earlier.seconds()));
  earlier_.mutable_findings()->Swap(earlier.mutable_findings());
  earlier_.mutable_devices()->Swap(earlier.mutable_devices());
  earlier_.mutable_hosts()->Swap(earlier.mutable_hosts());
  *earlier_.mutable_replicas() = earlier.replicas();
  earlier.set_run_id(report_.run_id());
  earlier.set_version(report_.version());
  earlier.clear_injected();
  report_ = std::move(earlier);
  gaps_.insert(report_.not_covered().begin(), report_.not_covered().end());
  for (const pb::Finding& finding : earlier_.findings()) {
    for (const FindingKey& key : keys_of(finding))
      first_seen_.try_emplace(key, finding.seconds(), finding.cycle());
  }
}

void ReportBuilder::open(Findings preflight, const std::vector<std::string>& expected_hosts) {
  std::set<std::string> listed;
  for (const pb::HostResult& host : earlier_.hosts()) {
    if (listed.insert(host.host()).second) report_.add_hosts()->set_host(host.host());
  }
  for (const pb::Hello& hello : fleet_.hellos()) {
    if (!hello.host().empty() && listed.insert(hello.host()).second)
      report_.add_hosts()->set_host(hello.host());
  }
  for (const std::string& host : missing_hosts(expected_hosts, fleet_.hellos()))
    report_.add_hosts()->set_host(host);
  for (const Member& member : fleet_.members()) {
    pb::ReplicaResult& replica = std::cmp_less(member.id, report_.replicas_size())
                                     ? *report_.mutable_replicas(static_cast<int>(member.id))
                                     : *report_.add_replicas();
    replica.set_replica(member.id);
    replica.set_host(member.host);
    replica.set_backend(fleet_.hellos()[fleet_.replica(member.id).rank].backend());
    replica.set_device(member.device);
  }
  preflight_ = std::move(preflight);
  update();
  opened_ = true;
}

void ReportBuilder::note_gap(const std::string& gap) {
  if (gaps_.insert(gap).second) report_.add_not_covered(gap);
}

void ReportBuilder::forget_notes_after(int gaps, int doubts) {
  for (; report_.not_covered_size() > gaps; report_.mutable_not_covered()->RemoveLast())
    gaps_.erase(*report_.not_covered().rbegin());
  report_.mutable_inconclusive()->DeleteSubrange(doubts, report_.inconclusive_size() - doubts);
}

void ReportBuilder::set_aside(int index) {
  pb::WorkloadResult& result = *report_.mutable_workloads(index);
  set_aside_.emplace(index, std::exchange(result, blank_result(result)));
}

void ReportBuilder::join_back() {
  if (const auto aside = std::exchange(set_aside_, std::nullopt)) {
    pb::WorkloadResult& result = *report_.mutable_workloads(aside->first);
    result = join_results(aside->second, result);
  }
}

void ReportBuilder::begin_workload(pb::WorkloadResult& result) {
  workload_ = &result;
  reached_.assign(fleet_.members().size(), 0);
}

void ReportBuilder::reach(std::uint32_t replica, std::uint32_t steps) {
  if (steps <= reached_[replica]) return;
  pb::ReplicaResult& own = *report_.mutable_replicas(static_cast<int>(replica));
  own.set_steps(own.steps() + steps - std::exchange(reached_[replica], steps));
  workload_->set_steps(std::max(workload_->steps(), steps));
}

void ReportBuilder::show_progress() {
  if (fleet_.now() - shown_ < std::clamp(kSnapshotIntervalForEachReplica * report_.replicas_size(),
                                         kSnapshotInterval, kLongestSnapshotInterval))
    return;
  shown_ = fleet_.now();
  if (before_progress_) before_progress_();
  observer_.on_steps(snapshot());
}

void ReportBuilder::add(const Findings& findings) {
  if (findings.empty()) return;
  add_findings(of_trials_, findings);
  update();
}

void ReportBuilder::add_missed_floors(const Findings& findings) {
  if (findings.empty()) return;
  for (pb::Finding& finding : without_repeats(findings, missed_floors_)) {
    if (schedule_) finding.set_cycle(schedule_().cycle());
    missed_floors_.push_back(std::move(finding));
  }
  update();
}

void ReportBuilder::add_shortfalls(const Shortfalls& shortfalls) {
  if (shortfalls.empty()) return;
  for (const Shortfall& one : shortfalls) {
    shortfalls_.push_back(one);
    if (one.severity != F::ERROR) continue;
    for (const Member& member : one.named())
      falling_short_[{one.area, member.id}] |= one.reason.has_value();
  }
  of_shortfalls_ =
      gather_shortfalls(shortfalls_, fleet_.topology(), by_host(fleet_.members()).size());
  update();
}

bool ReportBuilder::falls_short(Area area, const Members& members, bool with_a_reason) const {
  return std::ranges::any_of(members, [&](const Member& member) {
    const auto found = falling_short_.find({area, member.id});
    return found != falling_short_.end() && (found->second || !with_a_reason);
  });
}

void ReportBuilder::replace(const pb::Finding& vague, const pb::Finding& better) {
  std::erase_if(of_trials_, [&](const pb::Finding& known) { return equal(known, vague); });
  add({better});
}

void ReportBuilder::revise(const pb::Finding& known, const pb::Finding& better) {
  std::ranges::replace_if(
      of_trials_, [&](const pb::Finding& one) { return equal(one, known); }, better);
  update();
}

void ReportBuilder::set_pending(Findings findings) {
  if (findings.empty() && pending_.empty()) return;
  pending_ = std::move(findings);
  update();
}

void ReportBuilder::drop_host(const std::string& host) {
  dropped_hosts_.insert(host);
  news_seen_.reset();
}

bool ReportBuilder::refresh() {
  if (news_seen_ == fleet_.news()) return false;
  update();
  return true;
}

void ReportBuilder::update() {
  news_seen_ = fleet_.news();
  Findings of_trials = of_trials_;
  add_findings(of_trials, pending_);
  Findings conditions = judge_losses(fleet_.workers(), fleet_.home());
  const bool stopped = !of_trials.empty() || fleet_.has_killed();
  Findings harmless;  // They fail the run, but nothing is gained by leaving their GPUs untested.
  for (const pb::Finding& finding :
       judge_health(fleet_.hardware(), fleet_.members(), {stopped, closed_}))
    (finding.cause() == F::ENVIRONMENT ? harmless : conditions).push_back(finding);
  Findings all = preflight_;
  append(all, explain_by(conditions, of_trials));

  std::set<std::string> unfit_hosts = dropped_hosts_;
  unfit_.clear();
  for (const pb::Finding& finding : all) {
    if (!is_error(finding) || finding.hosts().empty()) continue;
    unfit_.insert(finding.replicas().begin(), finding.replicas().end());
    if (finding.replicas().empty())
      unfit_hosts.insert(finding.hosts().begin(), finding.hosts().end());
  }
  for (const Member& member : fleet_.members()) {
    if (unfit_hosts.contains(member.host) || fleet_.is_lost(member.id)) unfit_.insert(member.id);
  }
  note_the_dropped();
  append(all, harmless);
  append(all, missed_floors_);
  append(all, without_the_overheated(of_shortfalls_, conditions));
  all = without_repeats(std::move(all), earlier_.findings());
  all.insert(all.begin(), earlier_.findings().begin(), earlier_.findings().end());
  std::ranges::stable_sort(all, {}, &pb::Finding::severity);
  const bool changed = !std::ranges::equal(all, all_, equal);
  all_ = std::move(all);
  if (!changed) return;
  const std::pair now{seconds(), schedule_ ? schedule_().cycle() : 0};
  for (const pb::Finding& finding : all_) {
    for (const FindingKey& key : keys_of(finding)) first_seen_.emplace(key, now);
  }
  if (opened_) observer_.on_findings(snapshot());
}

void ReportBuilder::note_the_dropped() {
  if (!schedule_) return;
  for (int id = 0; id < earlier_.replicas_size(); ++id) {
    if (earlier_.replicas(id).has_dropped_at()) unfit_.insert(id);
  }
  const double served = schedule_().served_seconds();
  for (pb::ReplicaResult& replica : *report_.mutable_replicas()) {
    if (!unfit_.contains(replica.replica())) {
      replica.clear_dropped_at();
    } else if (!replica.has_dropped_at()) {
      replica.set_dropped_at(served);
    }
  }
}

// By these a finding keeps its time, although its words and its culprits change as more is learnt.
std::vector<ReportBuilder::FindingKey> ReportBuilder::keys_of(const pb::Finding& finding) {
  std::vector<FindingKey> keys;
  const auto add = [&](const std::string& who) {
    keys.emplace_back(finding.kind(), finding.workload(), who);
  };
  for (const auto* replicas : {&finding.replicas(), &finding.suspects()}) {
    for (const std::uint32_t replica : *replicas) add(std::to_string(replica));
  }
  if (keys.empty()) add(finding.hosts().empty() ? "" : finding.hosts(0));
  return keys;
}

double ReportBuilder::seconds() const {
  return std::chrono::duration<double>(Clock::now() - began_).count();
}

bool ReportBuilder::has_error() const { return std::ranges::any_of(all_, is_error); }

Members ReportBuilder::fit(Members members) const {
  std::erase_if(members, [&](const Member& member) { return unfit_.contains(member.id); });
  return members;
}

}  // namespace shakedown
