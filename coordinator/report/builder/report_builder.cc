#include "coordinator/report/builder/report_builder.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/health/preflight.h"
#include "coordinator/diagnosis/verdict/verdict.h"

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

}  // namespace

ReportBuilder::ReportBuilder(Fleet& fleet, RunObserver& observer, pb::Report report)
    : fleet_(fleet), observer_(observer), report_(std::move(report)) {
  report_.clear_inconclusive();
  *report_.mutable_started() = google::protobuf::util::TimeUtil::GetCurrentTime();
}

void ReportBuilder::open(Findings preflight, const std::vector<std::string>& expected_hosts) {
  std::set<std::string> listed;
  for (const pb::Hello& hello : fleet_.hellos()) {
    if (!hello.host().empty() && listed.insert(hello.host()).second)
      report_.add_hosts()->set_host(hello.host());
  }
  for (const std::string& host : missing_hosts(expected_hosts, fleet_.hellos()))
    report_.add_hosts()->set_host(host);
  for (const Member& member : fleet_.members()) {
    pb::ReplicaResult& replica = *report_.add_replicas();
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
  observer_.on_steps(snapshot());
}

void ReportBuilder::add(const Findings& findings) {
  if (findings.empty()) return;
  add_findings(of_trials_, findings);
  update();
}

void ReportBuilder::add_missed_floors(const Findings& findings) {
  if (findings.empty()) return;
  append(missed_floors_, findings);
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

  std::set<std::string> unfit_hosts;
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
  append(all, harmless);
  append(all, missed_floors_);
  append(all, without_the_overheated(of_shortfalls_, conditions));
  std::ranges::stable_sort(all, {}, &pb::Finding::severity);
  const bool changed = !std::ranges::equal(all, all_, equal);
  all_ = std::move(all);
  if (!changed) return;
  const double now = seconds();
  for (const pb::Finding& finding : all_) {
    for (const FindingKey& key : keys_of(finding)) first_seen_.emplace(key, now);
  }
  if (opened_) observer_.on_findings(snapshot());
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

pb::Report ReportBuilder::snapshot() const {
  pb::Report report = report_;
  report.add_inconclusive(kUnfinished);
  return fill_in(std::move(report));
}

pb::Report ReportBuilder::close() {
  closed_ = true;
  update();
  return fill_in(report_);
}

pb::Report ReportBuilder::fill_in(pb::Report report) const {
  const Hardware& hardware = fleet_.hardware();
  std::set<std::string> listed;
  for (pb::ReplicaResult& replica : *report.mutable_replicas()) {
    replica.set_pid(fleet_.replica(replica.replica()).pid);
    const auto gpu = hardware.devices().find(replica.device());
    if (gpu == hardware.devices().end() || !listed.insert(gpu->first).second) continue;
    pb::DeviceInfo& device = *report.add_devices() = gpu->second.info;
    for (const Port* port :
         fleet_.topology().gpu(fleet_.members()[replica.replica()]).ports.nearest)
      device.mutable_topology()->add_nearest_ports(port->port());
  }
  for (pb::HostResult& host : *report.mutable_hosts()) {
    if (hardware.hosts().contains(host.host())) host.MergeFrom(hardware.hosts().at(host.host()));
  }
  for (const std::string& gap : hardware_gaps(hardware)) report.add_not_covered(gap);
  report.mutable_findings()->Add(all_.begin(), all_.end());
  report.set_seconds(seconds());
  for (pb::Finding& finding : *report.mutable_findings()) {
    add_conditions(finding, hardware, fleet_.members());
    finding.set_seconds(report.seconds());
    for (const FindingKey& key : keys_of(finding))
      finding.set_seconds(std::min(finding.seconds(), first_seen_.at(key)));
  }
  decide_verdicts(report);
  return report;
}

}  // namespace shakedown
