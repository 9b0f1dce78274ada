#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "coordinator/diagnosis/failures/failures.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

double in_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

const char* during(Phase phase) {
  constexpr std::array kWords = {" in start-up", " while connecting", " between steps",
                                 " in teardown"};
  return kWords.at(static_cast<std::size_t>(phase));
}

bool is_frozen(const ReplicaOutcome& outcome, StallLimits limits) {
  const std::chrono::milliseconds frozen(outcome.recorder.frozen_ms());
  return frozen.count() > 0 && frozen >= limits.frozen;
}

// Every replica counts the same collectives in the same order, whatever their groups.
std::uint64_t finished_by_all(std::span<const ReplicaOutcome> outcomes) {
  const auto finished = [](const ReplicaOutcome& one) {
    return one.recorder.collectives_finished();
  };
  return finished(*std::ranges::min_element(outcomes, {}, finished));
}

F hang(const PlannedWorkload& model, const ReplicaOutcome& outcome, Phase phase,
       StallLimits limits) {
  F finding = start_finding(F::HANG);
  if (outcome.recorder.has_position() && (phase == Phase::warm_up || phase == Phase::steps))
    locate(finding, model, outcome.recorder.position());
  const std::string place = finding.has_step() ? place_of(finding) : during(phase);
  if (is_frozen(outcome, limits)) {
    finding.set_summary("A frozen process" + place);
    finding.set_action(
        "The process did not run. Look for what stopped it: a signal, a debugger, a cgroup's "
        "freezer, or a host that is out of memory.");
  } else {
    finding.set_summary(fmt::format("No progress for {:g} s{}", in_seconds(limits.quiet), place));
    finding.set_action(
        "Its process ran, but its device made no progress. Read the host's kernel log (dmesg) for "
        "Xid events, and run again; raise --timeout if one layer can take that long.");
  }
  return finding;
}

}  // namespace

std::vector<std::uint32_t> find_stuck(std::span<const ReplicaOutcome> outcomes, Phase phase,
                                      StallLimits limits) {
  const std::uint64_t oldest = finished_by_all(outcomes) + 1;
  const auto busy =
      std::ranges::count_if(outcomes, [](const auto& one) { return one.unanswered > 0; });
  const auto waits_for_nobody = [&](const ReplicaOutcome& outcome) {
    if (phase == Phase::steps) return outcome.recorder.collectives_begun() < oldest;
    return phase == Phase::warm_up || (phase == Phase::finish && busy == 1) || outcomes.size() == 1;
  };
  std::vector<std::uint32_t> stuck;
  for (std::uint32_t rank = 0; rank < outcomes.size(); ++rank) {
    const ReplicaOutcome& outcome = outcomes[rank];
    const bool idle =
        outcome.unanswered > 0 && outcome.quiet >= limits.quiet && waits_for_nobody(outcome);
    if (!outcome.failure && (idle || is_frozen(outcome, limits))) stuck.push_back(rank);
  }
  return stuck;
}

Findings judge_hangs(const PlannedWorkload& model, const Members& members,
                     std::span<const ReplicaOutcome> outcomes, Phase phase, StallLimits limits) {
  const std::vector<std::uint32_t> stuck = find_stuck(outcomes, phase, limits);
  Findings findings;
  const bool common =
      stuck.size() > 1 && stuck.size() == members.size() &&
      std::ranges::all_of(outcomes, [&](const ReplicaOutcome& outcome) {
        return !is_frozen(outcome, limits) &&
               outcome.recorder.position().stage() == outcomes[0].recorder.position().stage();
      });
  if (common) {
    F& finding = findings.emplace_back(hang(model, outcomes[0], phase, limits));
    for (const Member& member : members) finding.add_replicas(member.id);
    finding.set_action(
        "Every replica stopped in the same place, which points to the workload or a library. Raise "
        "--timeout if one layer can take that long.");
    return findings;
  }
  for (const std::uint32_t rank : stuck) {
    F& finding = findings.emplace_back(hang(model, outcomes[rank], phase, limits));
    accuse(finding, {members[rank]});
    for (std::uint32_t other = 0; other < members.size(); ++other) {
      if (!std::ranges::binary_search(stuck, other)) finding.add_bystanders(members[other].id);
    }
  }
  return findings;
}

pb::Finding collective_timeout(const PlannedWorkload& model, const Members& members,
                               std::span<const ReplicaOutcome> outcomes, Phase phase,
                               std::chrono::milliseconds silence) {
  F finding = start_finding(F::COLLECTIVE_TIMEOUT);
  for (const Member& member : members) finding.add_suspects(member.id);
  if (phase == Phase::steps) {
    const auto step = [](const ReplicaOutcome& one) { return one.recorder.position().step(); };
    finding.set_step(step(*std::ranges::min_element(outcomes, {}, step)));
    finding.set_pass(F::ALL_REDUCE);
    if (const std::vector<Bucket>& buckets = model.plan.buckets; !buckets.empty()) {
      const Bucket& oldest = buckets[finished_by_all(outcomes) % buckets.size()];
      finding.set_pass(static_cast<F::Pass>(oldest.operation));
    }
  }
  finding.set_summary(fmt::format("The replicas waited for each other for {:g} s{}",
                                  in_seconds(silence),
                                  finding.has_step() ? place_of(finding) : during(phase)));
  return finding;
}

}  // namespace shakedown
