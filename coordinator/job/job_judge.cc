#include "coordinator/job/job_judge.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/job/job_failures.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/job/failing_operation.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kMostJobRanks = 65'536;
constexpr std::size_t kMostEarlierFindings = 64;

bool is_an_error(const F& finding) { return finding.severity() == F::ERROR; }

// The rules name ranks, except that the packing of DataParallel names its replicas. The report has
// DataParallel's replicas if the job is one process, and otherwise the ranks.
void number_replicas(F& finding, const WatchedRanks& ranks, std::uint32_t size) {
  const bool names_replicas = finding.cause() == F::DATA_PARALLEL;
  if (size > 1 && names_replicas) {
    finding.clear_bystanders();
    finding.clear_replicas();
    for (const auto& [number, rank] : ranks) {
      if (rank.packed.has_unaligned()) finding.add_replicas(number);
    }
  }
  if (size != 1 || names_replicas || ranks.begin()->second.packed.devices_size() < 2) return;
  const WatchedRank& only = ranks.begin()->second;
  finding.clear_replicas();
  finding.clear_suspects();
  // Any replica may be the first to meet another's error of the GPU.
  if (only.failure && only.failure->message() == finding.error() &&
      only.failure->operation().has_replica() &&
      (finding.kind() == F::OUT_OF_MEMORY || !is_gpu_error(*only.failure)))
    return finding.add_replicas(only.failure->operation().replica());
  for (int replica = 0; replica < only.packed.devices_size(); ++replica)
    finding.add_suspects(replica);
}

}  // namespace

JobJudge::JobJudge(pb::Report first, Milliseconds timeout)
    : first_(std::move(first)), timeout_(timeout), attempt_(std::in_place, timeout, now_) {
  workers_[kOwnWorker];
}

void JobJudge::add(int worker, const pb::JobNews& news) {
  workers_[worker];
  if (!news.signal().empty()) {
    signal_ = news.signal();
    attempt_->cancel();
  }
  for (const pb::JobNews::Process& one : news.facts()) {
    const Process process{worker, one.process()};
    if (one.fact().has_identity()) place(process, news.host(), one.fact().identity());
    const auto rank = rank_of_.find(process);
    if (rank == rank_of_.end()) continue;
    if (one.fact().has_device()) add_device(news.host(), one.fact().device());
    attempt_->add(rank->second, one.fact());
  }
  for (const pb::JobNews::Sensors& sensors : news.sensors()) add_sensors(news.host(), sensors);
  gaps_.insert(news.gaps().begin(), news.gaps().end());
  if (news.has_ended()) workers_[worker] = news.ended();
}

// A process that has joined a process group has its rank. Any other is taken for a rank only until
// one that has joined claims the number, since it may be a launcher or a script that prepares data.
void JobJudge::place(const Process& process, const std::string& host,
                     const pb::RankIdentity& identity) {
  if (identity.rank() >= kMostJobRanks || identity.ranks() > kMostJobRanks) return;
  std::uint32_t number = identity.rank();
  if (const auto own = rank_of_.find(process); own != rank_of_.end()) {
    if (own->second == number) return attempt_->add_rank(number, host, identity);
    attempt_->remove_rank(own->second);
    rank_of_.erase(own);
  }
  const auto holder = [&]() -> const WatchedRank* {
    const auto found = attempt_->ranks().find(number);
    return found == attempt_->ranks().end() ? nullptr : &found->second;
  };
  if (!identity.has_rank()) {
    if (std::ranges::any_of(attempt_->ranks(),
                            [](const auto& one) { return one.second.identity.joined(); }))
      return;
    while (holder() != nullptr && !holder()->is_over()) ++number;
  }
  if (const WatchedRank* held = holder(); held != nullptr && held->is_over()) {
    begin_another_attempt();
  } else if (held != nullptr && held->identity.joined()) {
    gaps_.insert(
        fmt::format("A second process that calls itself rank {}: watch one job at a time", number));
    return;
  } else if (held != nullptr) {
    attempt_->remove_rank(number);
    std::erase_if(rank_of_, [&](const auto& one) { return one.second == number; });
  }
  rank_of_[process] = number;
  attempt_->add_rank(number, host, identity);
}

void JobJudge::begin_another_attempt() {
  attempt_->advance(now_, true);
  for (const F& finding : findings_of_the_attempt()) {
    if (!contains(earlier_, finding.summary(), &F::summary) &&
        earlier_.size() < kMostEarlierFindings)
      earlier_.push_back(finding);
  }
  if (!earlier_.empty()) most_ranks_ = members().size();
  // Ranks that were started after a script which prepared their data belong to the new attempt.
  const WatchedRanks before = attempt_->ranks();
  attempt_.emplace(timeout_, now_);
  std::erase_if(rank_of_, [&](const auto& one) {
    const WatchedRank& rank = before.at(one.second);
    if (rank.is_over() || rank.steps > 0) return true;
    attempt_->add_rank(one.second, rank.host, rank.identity);
    return false;
  });
}

void JobJudge::add_device(const std::string& host, const pb::DeviceInfo& device) {
  const auto [reader, is_new] = readers_.emplace(device.device(), readers_.size());
  if (!is_new) return;
  pb::Hello hello;
  hello.set_rank(reader->second);
  hello.set_host(host);
  *hello.add_slots() = device;
  hello.mutable_slots(0)->set_host(host);
  hardware_.add_worker(hello);
}

void JobJudge::add_sensors(const std::string& host, const pb::JobNews::Sensors& sensors) {
  if (const auto reader = readers_.find(sensors.device()); reader != readers_.end())
    hardware_.add_readings(
        reader->second, host, sensors.readings(),
        contains(sensors.readings().gpus(), true, &pb::GpuReading::has_identity));
}

void JobJudge::lose(int worker) {
  if (!workers_.contains(worker) || workers_[worker]) return;
  workers_[worker] = 0;
  for (const auto& [process, number] : rank_of_) {
    if (process.first == worker) attempt_->lose(number);
  }
}

void JobJudge::advance(Milliseconds now) { attempt_->advance(now_ = now); }

bool JobJudge::have_all_ended() const {
  return std::ranges::all_of(workers_, [](const auto& one) { return one.second.has_value(); });
}

bool JobJudge::has_rank_0() const {
  const auto rank = attempt_->ranks().find(0);
  return rank != attempt_->ranks().end() &&
         (rank->second.identity.has_rank() || rank->second.steps > 0);
}

Milliseconds JobJudge::idle() const {
  Milliseconds latest{};
  for (const auto& [number, rank] : attempt_->ranks()) latest = std::max(latest, rank.progressed);
  return now_ - latest;
}

Members JobJudge::members() const {
  const WatchedRanks& ranks = attempt_->ranks();
  Members members;
  if (ranks.size() == 1 && attempt_->size() == 1) {
    const WatchedRank& only = ranks.begin()->second;
    for (const std::string& device : only.packed.devices())
      members.push_back(
          {.id = static_cast<std::uint32_t>(members.size()), .host = only.host, .device = device});
  }
  for (auto id = static_cast<std::uint32_t>(members.size());
       id < std::max(attempt_->size(), most_ranks_); ++id) {
    Member& member = members.emplace_back(Member{.id = id});
    if (const auto rank = ranks.find(id); rank != ranks.end()) {
      member.host = rank->second.host;
      member.device = rank->second.device.empty() ? "cpu:" + member.host : rank->second.device;
    }
  }
  return members;
}

Findings JobJudge::findings_of_the_attempt() const {
  Findings findings = attempt_->findings();
  for (F& finding : findings) {
    number_replicas(finding, attempt_->ranks(), attempt_->size());
    add_failing_operation(finding, attempt_->ranks(), attempt_->calls(), first_.run_id());
  }
  return findings;
}

Findings JobJudge::findings() const {
  Findings own = earlier_;
  append(own, filtered(findings_of_the_attempt(), [&](const F& one) {
           return !contains(earlier_, one.summary(), &F::summary);
         }));
  const bool has_failed = std::ranges::any_of(own, is_an_error);
  const int code = workers_.at(kOwnWorker).value_or(0);
  if (is_closed_ && !has_failed && code != 0 && signal_.empty()) {
    own.push_back(start_job_finding(F::CRASH, fmt::format("The job exited with code {}", code),
                                    "No rank that was watched failed before that.",
                                    "Read the job's output."));
  }
  // Any program on the GPU can raise some Xid events, and the job's own fault has its finding.
  const RunState state{.replicas_were_stopped = true, .is_over = is_closed_};
  return explain_by(judge_health(hardware_, members(), state), own);
}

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

pb::Report JobJudge::write() {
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
  const bool has_error = std::ranges::any_of(report.findings(), is_an_error);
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
  std::set<std::string> hosts;
  for (const Member& member : everyone) {
    pb::ReplicaResult& replica = *report.add_replicas();
    replica.set_replica(member.id);
    replica.set_host(member.host);
    replica.set_device(member.device);
    replica.set_backend(is_gpu(member.device) ? "cuda" : "cpu");
    // A job that has failed has not tested its hosts to the end.
    replica.set_verdict(result.verdict() == pb::PASS ? pb::PASS : pb::INCONCLUSIVE);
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
  for (const auto& [id, gpu] : hardware_.devices()) *report.add_devices() = gpu.info;
  decide_verdicts(report);
  return report;
}

pb::Report JobJudge::snapshot() { return write(); }

pb::Report JobJudge::close() {
  is_closed_ = true;
  attempt_->advance(now_, true);
  return write();
}

}  // namespace shakedown
