#include "coordinator/job/job_judge.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/job/rank_failure.h"
#include "coordinator/job/failing_operation.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kMostJobRanks = 65'536;
constexpr std::size_t kMostEarlierFindings = 64;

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
  const bool has_failed = contains(own, F::ERROR, &F::severity);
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

pb::Report JobJudge::close() {
  is_closed_ = true;
  attempt_->advance(now_, true);
  return snapshot();
}

}  // namespace shakedown
