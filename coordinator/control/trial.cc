#include "coordinator/control/trial.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "coordinator/control/trial_state.h"
#include "coordinator/diagnosis/gradients.h"
#include "proto/mix.h"
#include "proto/protocol.h"
#include "workloads/faults.h"
#include "workloads/load.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// Loading libraries and connecting show no progress, and on a cold machine take long.
constexpr std::chrono::milliseconds kStartUpTimeout = 120s;

// Replicas are given this much work in advance, so that they never wait for the coordinator, but
// never more rounds than they could still recall if the first of them turned out bad.
constexpr Seconds kWorkAhead = 250ms;
constexpr double kFewestRoundsAhead = 3;
constexpr double kMostRoundsAhead = kRememberedRounds / 2.0;

bool names_exactly(const pb::Finding& finding, const pb::Fault& fault) {
  return finding.kind() == pb::Finding::SILENT_CORRUPTION && finding.replicas_size() == 1 &&
         finding.replicas(0) == fault.replica() && finding.step() == fault.step() &&
         finding.layer() == fault.layer() && finding.pass() == fault.pass();
}

// Each phase returns whether the trial goes on.
class Trial {
 public:
  Trial(Fleet& fleet, RunObserver& observer, const pb::Workload& workload, const Model& model,
        const TrialOptions& options)
      : fleet_(fleet),
        workload_(workload),
        model_(model),
        options_(options),
        state_(fleet, observer, model.plan) {
    result_.workload.set_name(workload.name());
    result_.replicas.resize(state_.size());
    state_.progress.workload = workload.name();
    if (workload.has_steps())
      state_.progress.total_steps = rounds_for(workload.steps()) * kStepsPerRound;
  }

  TrialResult run() && {
    const bool completed = prepare() && connect() && test_the_checks() && run_rounds() && finish();
    if (!completed) wind_up();
    if (doubt_ && result_.findings.empty()) result_.inconclusive.push_back(*doubt_);
    const bool passed = completed && result_.inconclusive.empty();
    result_.workload.set_verdict(!result_.findings.empty() ? pb::FAIL
                                 : passed                  ? pb::PASS
                                                           : pb::INCONCLUSIVE);
    for (pb::Finding& finding : result_.findings) finding.set_workload(workload_.name());
    return std::move(result_);
  }

 private:
  bool prepare() {
    state_.progress.phase = "warming up";
    fleet_.start();
    pb::ReplicaCommand command;
    pb::Prepare& request = *command.mutable_prepare();
    *request.mutable_train() = workload_.train();
    request.set_seed(options_.seed);
    request.set_replicas(state_.size());
    for (std::uint32_t replica = 0; replica < state_.size(); ++replica) {
      request.set_replica(replica);
      fleet_.send(replica, command);
    }
    return state_.await(start_up_timeout(), [&] { return state_.prepared == state_.size(); });
  }

  bool connect() {
    state_.progress.phase = "connecting";
    std::vector<Schedule::Member> members(state_.size());
    for (std::size_t replica = 0; replica < members.size(); ++replica) {
      members[replica] = {state_.warm_ups[replica].signature(),
                          fleet_.replicas()[replica].device.host()};
    }
    result_.schedule = Schedule(members);
    pb::ReplicaCommand command;
    for (const double scale : agree_on_scales(state_.warm_ups))
      command.mutable_connect()->add_gradient_scales(scale);
    send_to_all(command);
    return state_.await(start_up_timeout(), [&] { return state_.connected == state_.size(); });
  }

  // Plants a flip in a round that does not count, and has it judged like any other.
  bool test_the_checks() {
    state_.progress.phase = "testing the checks";
    // In step 0 the vote is decisive however few replicas a class has.
    const pb::Fault planted =
        draw_fault({.step = 0}, model_.graph, model_.plan, state_.size(), kStepsPerRound,
                   derive(options_.seed, hash_text(workload_.name())));
    const auto began = Clock::now();
    const std::uint32_t ticket = submit(0, 0, {planted});
    if (!await_facts(ticket)) return false;
    round_time_ = Clock::now() - began;
    const Findings findings = judge({ticket});
    state_.runs.erase(ticket);
    if (findings.empty()) {
      result_.inconclusive.push_back(
          fmt::format("the checks missed a flip that was planted in {}", planted.layer()));
      return false;
    }
    result_.workload.set_self_test_passed(findings.size() == 1 &&
                                          names_exactly(findings[0], planted));
    if (!result_.workload.self_test_passed()) {
      // A real fault may have struck too. Then the rounds that count will show it by itself.
      doubt_ = fmt::format(
          "with one flip planted in {} on replica {}, the checks found something else: {}",
          planted.layer(), planted.replica(), findings.back().summary());
    }
    return true;
  }

  bool run_rounds() {
    state_.progress.phase = "running";
    const auto began = Clock::now();
    std::deque<std::uint32_t> tickets;
    std::uint32_t submitted = 0;
    for (std::uint32_t checked = 1;; ++checked) {
      const double ahead =
          std::clamp(std::ceil(kWorkAhead / round_time_), kFewestRoundsAhead, kMostRoundsAhead);
      while (static_cast<double>(tickets.size()) < ahead &&
             wants_round(submitted, Clock::now() - began + round_time_ * tickets.size())) {
        tickets.push_back(submit(submitted++, 0, options_.faults));
      }
      if (tickets.empty()) return true;
      if (!await_facts(tickets.front())) return false;
      round_time_ = (Clock::now() - began) / checked;
      if (!check_round(tickets.front())) return false;
      state_.runs.erase(tickets.front());
      tickets.pop_front();
    }
  }

  bool wants_round(std::uint32_t round, Seconds would_start_after) const {
    if (workload_.has_steps()) return round < rounds_for(workload_.steps());
    const std::chrono::milliseconds duration(
        google::protobuf::util::TimeUtil::DurationToMilliseconds(workload_.duration()));
    return round == 0 || (would_start_after < duration && round < rounds_for(kMaxSteps));
  }

  bool check_round(std::uint32_t ticket) {
    const RoundRecord& record = state_.runs.at(ticket).record;
    count(record);
    result_.findings = judge({ticket});
    const bool tied = std::ranges::any_of(result_.findings,
                                          [](const auto& one) { return !one.suspects().empty(); });
    if (tied && options_.diagnose) break_tie(ticket);
    if (!result_.findings.empty()) return false;
    const std::optional<std::string> vacuous = find_vacuous_step(record);
    if (vacuous) result_.inconclusive.push_back(*vacuous);
    return !vacuous;
  }

  // Of two replicas, one computes a shard only once. Run again one turn on, it can contradict
  // itself.
  void break_tie(std::uint32_t ticket) {
    const std::uint32_t replay = submit(state_.runs.at(ticket).record.round, 1, {});
    if (!await_facts(replay)) return;
    result_.findings = judge({ticket, replay});
    for (pb::Finding& finding : result_.findings) {
      pb::Finding::Experiment& experiment = *finding.add_experiments();
      experiment.set_change("replay the round with the shards moved on");
      experiment.set_outcome(finding.suspects().empty() ? "one replica was outvoted"
                                                        : "the disagreement repeated");
    }
  }

  bool finish() {
    state_.progress.phase = "finishing";
    pb::ReplicaCommand command;
    command.mutable_finish();
    send_to_all(command);
    return state_.await(options_.timeout, [&] { return state_.finished == state_.size(); });
  }

  void wind_up() {
    if (state_.has_failure()) {
      state_.hear_the_rest();
      const Judgement judgement = judge_failures(model_, state_.outcomes);
      result_.findings.insert(result_.findings.end(), judgement.findings.begin(),
                              judgement.findings.end());
      result_.inconclusive.insert(result_.inconclusive.end(), judgement.inconclusive.begin(),
                                  judgement.inconclusive.end());
    } else if (state_.silence) {
      result_.findings.push_back(judge_hang(model_, state_.outcomes, *state_.silence));
    }
    for (std::size_t replica = 0; replica < state_.size(); ++replica) {
      if (!state_.outcomes[replica].failure) continue;
      for (pb::ReplicaError error : state_.outcomes[replica].failure->errors()) {
        error.set_workload(workload_.name());
        *result_.replicas[replica].add_errors() = error;
      }
    }
    fleet_.stop(0ms);
  }

  std::uint32_t submit(std::uint32_t round, std::uint32_t first_turn,
                       const std::vector<pb::Fault>& faults) {
    const std::uint32_t ticket = tickets_++;
    state_.runs[ticket].record = {round, first_turn, std::vector<pb::RoundFacts>(state_.size())};
    for (std::uint32_t replica = 0; replica < state_.size(); ++replica) {
      pb::ReplicaCommand command;
      pb::Round& request = *command.mutable_round();
      request.set_ticket(ticket);
      request.set_round(round);
      for (std::uint32_t phase = 0; phase < kStepsPerRound; ++phase) {
        request.add_shards(result_.schedule.shard(replica, first_turn + phase));
      }
      for (const pb::Fault& fault : faults) {
        if (fault.replica() == replica && fault.step() / kStepsPerRound == round)
          *request.add_faults() = fault;
      }
      fleet_.send(replica, command);
    }
    return ticket;
  }

  bool await_facts(std::uint32_t ticket) {
    const TrialState::Run& run = state_.runs.at(ticket);
    return state_.await(options_.timeout, [&] { return run.reported == state_.size(); });
  }

  // `tickets` are runs of one round. If the digests cannot be had, it judges without them.
  Findings judge(const std::vector<std::uint32_t>& tickets) {
    const auto records = [&] {
      std::vector<RoundRecord> all(tickets.size());
      for (std::size_t i = 0; i < all.size(); ++i) all[i] = state_.runs.at(tickets[i]).record;
      return all;
    };
    const std::vector<RoundRecord> summaries = records();
    const ReplicaIds asked = disputants(result_.schedule, summaries);
    if (asked.empty()) return judge_round(model_, result_.schedule, summaries);
    for (const std::uint32_t ticket : tickets) recall(ticket, asked);
    return judge_round(model_, result_.schedule, records());
  }

  void recall(std::uint32_t ticket, const ReplicaIds& replicas) {
    const auto& digests = state_.runs.at(ticket).record.digests;
    std::size_t expected = digests.size();
    pb::ReplicaCommand command;
    command.mutable_recall()->set_ticket(ticket);
    for (const std::uint32_t replica : replicas) {
      if (digests.contains(replica)) continue;
      fleet_.send(replica, command);
      ++expected;
    }
    state_.await(options_.timeout, [&] { return digests.size() == expected; });
  }

  void count(const RoundRecord& record) {
    pb::WorkloadResult& total = result_.workload;
    for (std::size_t replica = 0; replica < state_.size(); ++replica) {
      pb::ReplicaResult& own = result_.replicas[replica];
      for (const pb::StepFacts& step : record.facts[replica].steps()) {
        own.set_steps(own.steps() + 1);
        own.set_checked_bytes(own.checked_bytes() + step.checked_bytes());
        total.set_checked_bytes(total.checked_bytes() + step.checked_bytes());
        total.set_clamped_gradients(total.clamped_gradients() + step.clamped_gradients());
        total.set_non_finite_gradients(total.non_finite_gradients() + step.non_finite_gradients());
      }
    }
    const double step_seconds = round_time_.count() / kStepsPerRound;
    total.set_steps(total.steps() + kStepsPerRound);
    total.set_step_ms(1e3 * step_seconds);
    total.set_tflops(1e-12 * model_.graph.step_flops() / step_seconds);
    state_.progress.steps = total.steps();
  }

  void send_to_all(const pb::ReplicaCommand& command) {
    for (std::uint32_t replica = 0; replica < state_.size(); ++replica)
      fleet_.send(replica, command);
  }

  std::chrono::milliseconds start_up_timeout() const {
    return std::max(options_.timeout, kStartUpTimeout);
  }

  Fleet& fleet_;
  const pb::Workload& workload_;
  const Model& model_;
  const TrialOptions& options_;
  TrialState state_;
  TrialResult result_;
  std::uint32_t tickets_ = 0;
  Seconds round_time_{};              // By the coordinator's clock, so it includes every wait.
  std::optional<std::string> doubt_;  // About the checks themselves.
};

}  // namespace

TrialResult run_trial(Fleet& fleet, RunObserver& observer, const pb::Workload& workload,
                      const Model& model, const TrialOptions& options) {
  return Trial(fleet, observer, workload, model, options).run();
}

}  // namespace shakedown
