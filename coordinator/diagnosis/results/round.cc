#include "coordinator/diagnosis/results/round.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "coordinator/diagnosis/results/mismatches.h"
#include "coordinator/diagnosis/results/sums.h"
#include "coordinator/diagnosis/results/vote.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

enum class Scope { local, shared };

// One replica's step.
struct Copy {
  std::uint32_t replica = 0;
  std::size_t run = 0;
  std::uint32_t step = 0;
  std::uint64_t summary = 0;
  const pb::RoundDigests::Step* digests = nullptr;
};

// Copies that should all be equal, and are not.
using Dispute = std::vector<Copy>;

// Where a copy first went wrong. Earlier sorts first.
struct Blame {
  std::size_t run = 0;
  std::uint32_t step = 0;
  int probe = 0;  // Past the plan's probes if only the summary is known to differ.

  auto operator<=>(const Blame&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Blames {
  std::map<std::uint32_t, Blame> culprits;
  std::map<ReplicaIds, Blame> ties;
};

// Calls `visit(group, copy)`. Local digests are compared by shard. Every step of a round sums the
// same shards, so shared ones are compared over all its steps, within a class.
template <class Visit>
void for_each_copy(const Schedule& schedule, std::span<const RoundRecord> runs, Scope scope,
                   Visit visit) {
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const RoundRecord& record = runs[run];
    for (std::uint32_t replica = 0; replica < record.facts.size(); ++replica) {
      const auto recalled = record.digests.find(replica);
      const bool detailed =
          recalled != record.digests.end() && recalled->second.steps_size() == kStepsPerRound;
      for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
        const pb::StepFacts& step = record.facts[replica].steps(phase);
        const bool local = scope == Scope::local;
        visit(
            local ? schedule.shard(replica, record.first_turn + phase) : schedule.class_of(replica),
            Copy{replica, run, record.round * kStepsPerRound + phase,
                 local ? step.local() : step.shared(),
                 detailed ? &recalled->second.steps(phase) : nullptr});
      }
    }
  }
}

// Nearly always there is none, so it gathers copies only where two have been seen to differ.
std::vector<Dispute> find_disputes(const Schedule& schedule, std::span<const RoundRecord> runs,
                                   Scope scope) {
  std::vector<std::optional<std::uint64_t>> firsts(runs.front().facts.size());
  std::map<std::uint32_t, Dispute> by_group;
  for_each_copy(schedule, runs, scope, [&](std::uint32_t group, const Copy& copy) {
    if (!firsts[group]) firsts[group] = copy.summary;
    if (firsts[group] != copy.summary) by_group.try_emplace(group);
  });
  if (by_group.empty()) return {};
  for_each_copy(schedule, runs, scope, [&](std::uint32_t group, const Copy& copy) {
    if (const auto found = by_group.find(group); found != by_group.end())
      found->second.push_back(copy);
  });
  std::vector<Dispute> disputes;
  disputes.reserve(by_group.size());
  for (auto& [group, copies] : by_group) disputes.push_back(std::move(copies));
  return disputes;
}

template <class Key>
void keep_earliest(std::map<Key, Blame>& blames, const Key& key, const Blame& blame) {
  const auto [entry, fresh] = blames.emplace(key, blame);
  entry->second = std::min(entry->second, blame);
}

// Votes on one value of the copies, and drops those that can no longer be trusted.
template <class Value>
void vote_on(Dispute& copies, int probe, Value value, Blames& blames) {
  if (std::ranges::all_of(copies,
                          [&](const Copy& copy) { return value(copy) == value(copies[0]); }))
    return;
  std::vector<Ballot> ballots;
  for (const Copy& copy : copies) ballots.push_back({copy.replica, value(copy)});
  const Vote result = vote(ballots);
  if (!result.suspects.empty()) {
    keep_earliest(blames.ties, result.suspects,
                  {0, std::ranges::min(copies, {}, &Copy::step).step, probe});
  }
  Dispute trusted;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (std::ranges::binary_search(result.outvoted, i)) {
      keep_earliest(blames.culprits, copies[i].replica, {copies[i].run, copies[i].step, probe});
    } else if (result.suspects.empty()) {
      trusted.push_back(copies[i]);
    }
  }
  copies = std::move(trusted);
}

bool is_detailed(const Copy& copy, const StepPlan& plan) {
  return copy.digests != nullptr && copy.digests->probes_size() == std::ssize(plan.probes);
}

std::pair<int, int> probes_of(const StepPlan& plan, Scope scope) {
  if (scope == Scope::local) return {0, plan.end_local_probe};
  return {plan.first_shared_probe, static_cast<int>(plan.probes.size())};
}

// Goes through the tensors in execution order, so that two faults in one shard are told apart.
void settle(Dispute copies, const StepPlan& plan, Scope scope, Blames& blames) {
  const int probes = static_cast<int>(plan.probes.size());
  const bool detailed =
      std::ranges::all_of(copies, [&](const Copy& copy) { return is_detailed(copy, plan); });
  const auto [first, end] = probes_of(plan, scope);
  for (int probe = first; detailed && probe < end; ++probe) {
    vote_on(
        copies, probe, [&](const Copy& copy) { return copy.digests->probes(probe); }, blames);
  }
  vote_on(
      copies, probes, [](const Copy& copy) { return copy.summary; }, blames);
}

pb::Finding corruption(const PlannedWorkload& model, const Blame& blame) {
  pb::Finding finding;
  finding.set_kind(pb::Finding::SILENT_CORRUPTION);
  finding.set_disposition(pb::Finding::RETEST);
  finding.set_step(blame.step);
  if (blame.probe < std::ssize(model.plan.probes))
    locate_tensor(finding, model, blame.step, blame.probe);
  return finding;
}

Findings judge_scope(const PlannedWorkload& model, const Schedule& schedule,
                     std::span<const RoundRecord> runs, Scope scope) {
  Blames blames;
  for (const Dispute& dispute : find_disputes(schedule, runs, scope))
    settle(dispute, model.plan, scope, blames);

  Findings findings;
  for (const auto& [replica, blame] : blames.culprits) {
    pb::Finding& finding = findings.emplace_back(corruption(model, blame));
    finding.add_replicas(replica);
    finding.set_summary("Silent corruption" + place_of(finding));
    finding.set_action(
        "This replica's result differs from other computations of the same data. Keep its device "
        "out of service and run again with the same --seed: a fault that returns on that device "
        "is the device's.");
  }
  for (const auto& [suspects, blame] : blames.ties) {
    // A replica that is at fault elsewhere explains the tie too.
    if (std::ranges::any_of(suspects,
                            [&](std::uint32_t id) { return blames.culprits.contains(id); }))
      continue;
    pb::Finding& finding = findings.emplace_back(corruption(model, blame));
    finding.mutable_suspects()->Add(suspects.begin(), suspects.end());
    finding.clear_step();  // Which step was wrong depends on who is.
    finding.set_summary(fmt::format("Silent corruption{}, in steps {} to {}", place_of(finding),
                                    runs[0].round * kStepsPerRound,
                                    (runs[0].round + 1) * kStepsPerRound - 1));
    finding.set_action(
        "These replicas disagree and none has a majority. Run again beside a third like device.");
  }
  return findings;
}

// At the first probe that `counts` and in which the copies differ.
template <class Counts>
std::optional<Lead> compare(const StepPlan& plan, Scope scope, const Copy& wrong, const Copy& right,
                            Counts counts) {
  if (!is_detailed(wrong, plan) || !is_detailed(right, plan)) return std::nullopt;
  const auto [first, end] = probes_of(plan, scope);
  for (int probe = first; probe < end; ++probe) {
    const auto side = [&](const Copy& copy) {
      return Lead::Side{copy.replica, copy.step % kStepsPerRound, copy.digests->probes(probe)};
    };
    if (side(wrong).digest != side(right).digest && counts(plan.probes[probe]))
      return Lead{probe, side(wrong), side(right)};
  }
  return std::nullopt;
}

// A weight that has changed at rest shows first in its layer's results, but is their cause.
std::optional<Lead> find_origin(const StepPlan& plan, Scope scope, const Copy& wrong,
                                const Copy& right, const std::string& tensor) {
  const std::optional<Lead> first =
      compare(plan, scope, wrong, right, [](const Probe&) { return true; });
  if (!first || plan.tensors[plan.probes[first->probe].tensor].name != tensor) return std::nullopt;
  const int node = plan.stages[plan.probes[first->probe].stage].node;
  const auto is_its_weight = [&](const Probe& probe) {
    return node >= 0 && std::ranges::any_of(plan.layers[node].parameters,
                                            [&](const ParameterTensors& parameter) {
                                              return probe.tensor == parameter.value ||
                                                     probe.tensor == parameter.working;
                                            });
  };
  return compare(plan, scope, wrong, right, is_its_weight).value_or(*first);
}

std::optional<Lead> lead_in_dispute(const StepPlan& plan, Scope scope, const Dispute& copies,
                                    const pb::Finding& finding) {
  const auto& named = finding.replicas().empty() ? finding.suspects() : finding.replicas();
  std::optional<Lead> found;
  for (const Copy& wrong : copies) {
    if (wrong.replica != named[0] || (finding.has_step() && wrong.step != finding.step())) continue;
    for (const Copy& right : copies) {
      const std::optional<Lead> lead = find_origin(plan, scope, wrong, right, finding.tensor());
      if (!lead) continue;
      if (right.replica != wrong.replica) return lead;
      found = lead;  // The culprit's own other copy will do if there is no better.
    }
  }
  return found;
}

std::optional<Lead> lead_in_sums(const StepPlan& plan, const RoundRecord& record,
                                 const pb::Finding& finding) {
  if (finding.replicas().empty()) return std::nullopt;
  const std::uint32_t phase = finding.step() % kStepsPerRound;
  for (int bucket = 0; bucket < std::ssize(plan.buckets); ++bucket) {
    if (plan.tensors[plan.buckets[bucket].input].name != finding.tensor()) continue;
    const auto side = [&](std::uint32_t replica) {
      return Lead::Side{
          replica, phase,
          record.facts[replica].steps(static_cast<int>(phase)).buckets(bucket).output_digest()};
    };
    if (const std::optional<std::uint32_t> right =
            find_right_sum(record, static_cast<int>(phase), bucket))
      return Lead{plan.buckets[bucket].output_digest, side(finding.replicas(0)), side(*right)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Lead> find_lead(const PlannedWorkload& model, const Schedule& schedule,
                              const RoundRecord& record, const pb::Finding& finding) {
  if (finding.has_evidence()) return std::nullopt;
  if (finding.kind() == pb::Finding::COLLECTIVE_CORRUPTION)
    return lead_in_sums(model.plan, record, finding);
  const Scope scope = finding.pass() == pb::Finding::OPTIMIZER ? Scope::shared : Scope::local;
  for (const Dispute& dispute : find_disputes(schedule, {&record, 1}, scope)) {
    if (auto lead = lead_in_dispute(model.plan, scope, dispute, finding)) return lead;
  }
  return std::nullopt;
}

ReplicaIds disputants(const Schedule& schedule, std::span<const RoundRecord> runs) {
  std::vector<Dispute> disputes = find_disputes(schedule, runs, Scope::local);
  if (disputes.empty()) disputes = find_disputes(schedule, runs, Scope::shared);
  std::set<std::uint32_t> replicas;
  for (const Dispute& dispute : disputes) {
    for (const Copy& copy : dispute) replicas.insert(copy.replica);
  }
  return {replicas.begin(), replicas.end()};
}

Findings judge_round(const PlannedWorkload& model, const Schedule& schedule,
                     std::span<const RoundRecord> runs) {
  Findings findings = judge_mismatches(model, runs);
  if (findings.empty()) findings = judge_scope(model, schedule, runs, Scope::local);
  for (const RoundRecord& record : runs) {
    if (findings.empty()) findings = judge_sums(record);
  }
  return findings.empty() ? judge_scope(model, schedule, runs, Scope::shared) : findings;
}

}  // namespace shakedown
