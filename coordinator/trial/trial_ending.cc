// How a trial ends: after a failure, a stall or a cancellation, and with what result.
#include <algorithm>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/planning/groups.h"
#include "coordinator/trial/trial.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

// After a failure the others get this long to report the same fault or its echoes. In the warm-up
// they run by themselves, so each will answer, and some are slower to start.
constexpr Milliseconds kHearing = 700ms;
constexpr Milliseconds kWarmUpHearing = 20s;
constexpr Milliseconds kEchoHearing = 1500ms;  // An echo alone: its cause may still be on the way.

// Whoever has stood this long when the hearing ends may have a fault of its own.
constexpr StallLimits kDoubtful{450ms, 1ms};

}  // namespace

void Trial::wind_up() {
  channel_.flush(true);
  if (!channel_.has_failure()) {
    note_hangs();
    if (hangs_.empty())
      hangs_ = {collective_timeout(model_, spec_.members, channel_.outcomes(), phase_,
                                   channel_.timeout())};
    return await_the_stuck();
  }
  const auto all_heard = [this] {
    return std::ranges::all_of(channel_.outcomes(), [&](const ReplicaOutcome& outcome) {
      return outcome.failure || (phase_ == Phase::warm_up && outcome.unanswered == 0);
    });
  };
  const auto has_kind = [this](auto is_such) {
    return std::ranges::any_of(channel_.outcomes(), [&](const ReplicaOutcome& outcome) {
      return outcome.failure && is_such(classify(outcome.failure->errors(0)));
    });
  };
  const auto is_death = [](pb::Finding::Kind kind) {
    return kind == F::CRASH || kind == F::WORKER_LOST;
  };
  const auto has_cause = [has_kind] {
    return has_kind([](pb::Finding::Kind kind) { return kind != F::NETWORK; });
  };
  // A death is no error that slower replicas will yet come to.
  const bool death = has_kind(is_death);
  channel_.pause(kEchoHearing, has_cause, [this, all_heard, death] {
    channel_.pause(
        phase_ == Phase::warm_up && !death ? kWarmUpHearing : kHearing,
        [this, all_heard] { return phase_ == Phase::warm_up && all_heard(); },
        [this] { await_the_stuck(); });
  });
}

// A second fault must not be taken for a bystander. So whoever stands still gets its time-out.
void Trial::await_the_stuck() {
  news_ = true;
  const auto decided = [this] {
    const StallLimits full{channel_.timeout(), spec_.timeout};
    return find_stuck(channel_.outcomes(), phase_, kDoubtful) ==
           find_stuck(channel_.outcomes(), phase_, full);
  };
  channel_.pause(channel_.timeout(), decided, [this] {
    note_hangs();
    judge_rounds([this] { end(); });
  });
}

void Trial::note_hangs() {
  const Findings hangs = judge_hangs(model_, spec_.members, channel_.outcomes(), phase_,
                                     {channel_.timeout(), spec_.timeout / 2});
  if (!hangs.empty()) hangs_ = hangs;
}

Findings Trial::findings() {
  Findings all;
  for (const BadRound& round : bad_rounds_) {
    for (pb::Finding finding : round.findings) {
      if (finding.has_operation() && !finding.replicas().empty()) {
        finding.mutable_operation()->set_step(finding.step());
        finding.mutable_operation()->set_shard(
            round.of_warm_up
                ? finding.replicas(0)
                : channel_.schedule.shard(finding.replicas(0), finding.step() % kStepsPerRound));
      }
      all.push_back(place_in_run(doubt_the_receiver(finding, channel_.size()), spec_.members));
    }
  }
  append(all, judge_failures(model_, spec_.members, channel_.outcomes()).findings);
  append(all, hangs_);
  for (pb::Finding& finding : all) {
    finding.set_workload(spec_.workload->name());
    finding.set_setting(spec_.setting);
    sort_replicas(finding);
  }
  Findings distinct;
  add_findings(distinct, all);
  return distinct;
}

// A worker's loss is its failure too, although that event may not have come yet.
bool Trial::is_in_trouble() const {
  const auto is_lost = [&](const Member& member) { return fleet_.is_lost(member.id); };
  return channel_.has_failure() || !bad_rounds_.empty() || !hangs_.empty() ||
         std::ranges::any_of(spec_.members, is_lost);
}

void Trial::cancel() {
  while (!tickets_.empty() && channel_.is_complete(tickets_.front())) judge_oldest_round();
  excuse_cancellation(channel_.outcomes());
  end();
}

void Trial::end() {
  over_ = true;
  channel_.stop_waiting();
  result_.findings = findings();
  append(result_.inconclusive,
         judge_failures(model_, spec_.members, channel_.outcomes()).inconclusive);
  if (doubt_ && result_.findings.empty()) result_.inconclusive.push_back(*doubt_);
  result_.completed = result_.completed && result_.findings.empty();
  for (std::size_t rank = 0; const ReplicaOutcome& outcome : channel_.outcomes()) {
    const Member& member = spec_.members[rank];
    result_.timings.push_back(
        {member, channel_.warm_ups[rank].signature(), meter_.own_milliseconds(rank)});
    if (outcome.failure) *result_.replicas[rank].mutable_errors() = outcome.failure->errors();
    if (!result_.completed && started_) fleet_.stop(member.id, 0ms);
    ++rank;
  }
}

}  // namespace shakedown
