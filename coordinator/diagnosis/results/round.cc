#include "coordinator/diagnosis/results/round.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "coordinator/diagnosis/results/round_checks.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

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
struct Deviation {
  std::size_t run = 0;
  std::uint32_t step = 0;
  int probe = 0;  // Past the plan's probes if only the summary is known to differ.

  auto operator<=>(const Deviation&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Deviations {
  std::map<std::uint32_t, Deviation> culprits;
  std::map<ReplicaIds, Deviation> ties;
};

// The number of the set of copies that this step must agree with, and its digest of the group.
std::pair<std::uint32_t, std::uint64_t> place_in(ComparisonGroup group, const Schedule& schedule,
                                                 std::uint32_t replica, std::uint32_t turn,
                                                 const pb::StepFacts& step) {
  switch (group) {
    case ComparisonGroup::same_shard: return {schedule.shard(replica, turn), step.local()};
    case ComparisonGroup::all_replicas: return {schedule.class_of(replica), step.shared()};
    case ComparisonGroup::same_sums: return {schedule.shard(replica, turn), step.shared()};
  }
  throw std::logic_error("an unknown comparison group");
}

// Calls `visit(set, copy)`.
template <class Visit>
void for_each_copy(const Schedule& schedule, std::span<const RoundRecord> runs,
                   ComparisonGroup group, Visit visit) {
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const RoundRecord& record = runs[run];
    for (std::uint32_t replica = 0; replica < record.facts.size(); ++replica) {
      const auto recalled = record.digests.find(replica);
      const bool detailed =
          recalled != record.digests.end() && recalled->second.steps_size() == kStepsPerRound;
      for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
        const auto [set, summary] = place_in(group, schedule, replica, record.first_turn + phase,
                                             record.facts[replica].steps(phase));
        visit(set, Copy{replica, run, record.round * kStepsPerRound + phase, summary,
                        detailed ? &recalled->second.steps(phase) : nullptr});
      }
    }
  }
}

// Nearly always there is none, so it gathers copies only where two have been seen to differ.
std::vector<Dispute> find_disputes(const Schedule& schedule, std::span<const RoundRecord> runs,
                                   ComparisonGroup group) {
  std::vector<std::optional<std::uint64_t>> firsts(runs.front().facts.size());
  std::map<std::uint32_t, Dispute> by_set;
  for_each_copy(schedule, runs, group, [&](std::uint32_t set, const Copy& copy) {
    if (!firsts[set]) firsts[set] = copy.summary;
    if (firsts[set] != copy.summary) by_set.try_emplace(set);
  });
  if (by_set.empty()) return {};
  for_each_copy(schedule, runs, group, [&](std::uint32_t set, const Copy& copy) {
    if (const auto found = by_set.find(set); found != by_set.end()) found->second.push_back(copy);
  });
  std::vector<Dispute> disputes;
  disputes.reserve(by_set.size());
  for (auto& [set, copies] : by_set) disputes.push_back(std::move(copies));
  return disputes;
}

// Looks for a group's disputes once, when they are first needed.
struct DisputesByGroup {
  const Schedule& schedule;
  std::span<const RoundRecord> runs;
  std::map<ComparisonGroup, std::vector<Dispute>> known;

  const std::vector<Dispute>& of(ComparisonGroup group) {
    if (!known.contains(group)) known[group] = find_disputes(schedule, runs, group);
    return known[group];
  }
};

template <class Key>
void keep_earliest(std::map<Key, Deviation>& deviations, const Key& key,
                   const Deviation& deviation) {
  const auto [entry, fresh] = deviations.emplace(key, deviation);
  entry->second = std::min(entry->second, deviation);
}

// Votes on one value of the copies, and drops those that can no longer be trusted.
template <class Value>
void vote_on(Dispute& copies, int probe, Value value, Deviations& deviations) {
  if (std::ranges::all_of(copies,
                          [&](const Copy& copy) { return value(copy) == value(copies[0]); }))
    return;
  std::vector<ReplicaValue> values;
  for (const Copy& copy : copies) values.push_back({copy.replica, value(copy)});
  const Vote result = vote(values);
  if (!result.suspects.empty()) {
    keep_earliest(deviations.ties, result.suspects,
                  {0, std::ranges::min(copies, {}, &Copy::step).step, probe});
  }
  Dispute trusted;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (std::ranges::binary_search(result.outvoted, i)) {
      keep_earliest(deviations.culprits, copies[i].replica, {copies[i].run, copies[i].step, probe});
    } else if (result.suspects.empty()) {
      trusted.push_back(copies[i]);
    }
  }
  copies = std::move(trusted);
}

bool is_detailed(const Copy& copy, const StepPlan& plan) {
  return copy.digests != nullptr && copy.digests->probes_size() == std::ssize(plan.probes);
}

// Goes through the tensors in execution order, so that two faults in one shard are told apart.
void settle(Dispute copies, const StepPlan& plan, const Segment& segment, Deviations& deviations) {
  const bool detailed =
      std::ranges::all_of(copies, [&](const Copy& copy) { return is_detailed(copy, plan); });
  for (const int probe : segment.probes) {
    if (!detailed) break;
    vote_on(
        copies, probe, [&](const Copy& copy) { return copy.digests->probes(probe); }, deviations);
  }
  // The summary is of the whole group, so it says nothing before the group's end.
  if (!segment.ends_its_group) return;
  vote_on(
      copies, static_cast<int>(plan.probes.size()), [](const Copy& copy) { return copy.summary; },
      deviations);
}

pb::Finding corruption(const PlannedWorkload& model, const Deviation& deviation) {
  pb::Finding finding;
  finding.set_kind(F::SILENT_CORRUPTION);
  finding.set_disposition(F::RETEST);
  finding.set_step(deviation.step);
  if (deviation.probe < std::ssize(model.plan.probes))
    locate_tensor(finding, model, deviation.step, deviation.probe);
  return finding;
}

Findings judge_probes(const PlannedWorkload& model, const Segment& segment,
                      const std::vector<Dispute>& disputes, std::uint32_t round) {
  Deviations deviations;
  for (const Dispute& dispute : disputes) settle(dispute, model.plan, segment, deviations);

  Findings findings;
  for (const auto& [replica, deviation] : deviations.culprits) {
    pb::Finding& finding = findings.emplace_back(corruption(model, deviation));
    finding.add_replicas(replica);
    finding.set_summary("Silent corruption" + place_of(finding));
    finding.set_action(
        "This replica's result differs from other computations of the same data. Keep its device "
        "out of service and run again with the same --seed: a fault that returns on that device "
        "is the device's.");
  }
  for (const auto& [suspects, deviation] : deviations.ties) {
    // A replica that is at fault elsewhere explains the tie too.
    if (std::ranges::any_of(suspects,
                            [&](std::uint32_t id) { return deviations.culprits.contains(id); }))
      continue;
    pb::Finding& finding = findings.emplace_back(corruption(model, deviation));
    finding.mutable_suspects()->Add(suspects.begin(), suspects.end());
    finding.clear_step();  // Which step was wrong depends on who is.
    finding.set_summary(fmt::format("Silent corruption{}, in steps {} to {}", place_of(finding),
                                    round * kStepsPerRound, (round + 1) * kStepsPerRound - 1));
    finding.set_action(
        "These replicas disagree and none has a majority. Run again beside a third like device.");
  }
  return findings;
}

// Gathers and all-to-alls spread a fault within a pass, so only the digests of single tensors can
// show where it began.
Findings doubt_without_digests(const PlannedWorkload& model, const std::vector<Dispute>& disputes,
                               std::uint32_t round) {
  std::set<std::uint32_t> suspects;
  bool detailed = true;
  for (const Dispute& dispute : disputes) {
    for (const Copy& copy : dispute) {
      suspects.insert(copy.replica);
      detailed = detailed && is_detailed(copy, model.plan);
    }
  }
  if (detailed) return {};
  pb::Finding finding;
  finding.set_kind(F::SILENT_CORRUPTION);
  finding.set_disposition(F::RETEST);
  finding.mutable_suspects()->Add(suspects.begin(), suspects.end());
  finding.set_summary(fmt::format("Silent corruption in steps {} to {}", round * kStepsPerRound,
                                  (round + 1) * kStepsPerRound - 1));
  finding.set_action(
      "These replicas disagree, and not all of them could say in which tensor. Run again with the "
      "same --seed.");
  return {finding};
}

// At the first probe that `counts` and in which the copies differ.
template <class Counts>
std::optional<DigestPair> compare(const StepPlan& plan, ComparisonGroup group, const Copy& wrong,
                                  const Copy& right, Counts counts) {
  if (!is_detailed(wrong, plan) || !is_detailed(right, plan)) return std::nullopt;
  for (int probe = 0; probe < std::ssize(plan.probes); ++probe) {
    if (plan.probes[probe].group != group) continue;
    const auto side = [&](const Copy& copy) {
      return DigestPair::Side{copy.replica, copy.step % kStepsPerRound,
                              copy.digests->probes(probe)};
    };
    if (side(wrong).digest != side(right).digest && counts(plan.probes[probe]))
      return DigestPair{probe, side(wrong), side(right)};
  }
  return std::nullopt;
}

// A weight that has changed at rest shows first in its layer's results, but is their cause.
std::optional<DigestPair> find_origin(const StepPlan& plan, ComparisonGroup group,
                                      const Copy& wrong, const Copy& right,
                                      const std::string& tensor) {
  const std::optional<DigestPair> first =
      compare(plan, group, wrong, right, [](const Probe&) { return true; });
  if (!first || plan.tensors[plan.probes[first->probe].tensor].name != tensor) return std::nullopt;
  const int node = plan.stages[plan.probes[first->probe].stage].node;
  const auto is_its_weight = [&](const Probe& probe) {
    return node >= 0 && std::ranges::any_of(plan.layers[node].parameters,
                                            [&](const ParameterTensors& parameter) {
                                              return probe.tensor == parameter.value ||
                                                     probe.tensor == parameter.working;
                                            });
  };
  return compare(plan, group, wrong, right, is_its_weight).value_or(*first);
}

std::optional<DigestPair> pair_in_dispute(const StepPlan& plan, ComparisonGroup group,
                                          const Dispute& copies, const pb::Finding& finding) {
  const auto& named = finding.replicas().empty() ? finding.suspects() : finding.replicas();
  std::optional<DigestPair> found;
  for (const Copy& wrong : copies) {
    if (wrong.replica != named[0] || (finding.has_step() && wrong.step != finding.step())) continue;
    for (const Copy& right : copies) {
      const std::optional<DigestPair> pair =
          find_origin(plan, group, wrong, right, finding.tensor());
      if (!pair) continue;
      if (right.replica != wrong.replica) return pair;
      found = pair;  // The culprit's own other copy will do if there is no better.
    }
  }
  return found;
}

// Of the probe at which a finding was made. A weight is probed in more than one pass.
std::optional<ComparisonGroup> group_of(const PlannedWorkload& model, const pb::Finding& finding) {
  const StepPlan& plan = model.plan;
  const auto probe = std::ranges::find_if(plan.probes, [&](const Probe& one) {
    return plan.tensors[one.tensor].name == finding.tensor() &&
           (model.is_drill() || plan.stages[one.stage].pass == static_cast<Pass>(finding.pass()));
  });
  return probe == plan.probes.end() ? std::nullopt : probe->group;
}

}  // namespace

std::optional<DigestPair> find_digest_pair(const PlannedWorkload& model, const Schedule& schedule,
                                           const RoundRecord& record, const pb::Finding& finding) {
  if (finding.has_evidence()) return std::nullopt;
  if (finding.kind() == F::COLLECTIVE_CORRUPTION)
    return pair_in_sums(model.plan, schedule, record, finding);
  const std::optional<ComparisonGroup> group = group_of(model, finding);
  if (!group) return std::nullopt;
  for (const Dispute& dispute : find_disputes(schedule, {&record, 1}, *group)) {
    if (auto pair = pair_in_dispute(model.plan, *group, dispute, finding)) return pair;
  }
  return std::nullopt;
}

ReplicaIds disputants(const PlannedWorkload& model, const Schedule& schedule,
                      std::span<const RoundRecord> runs) {
  DisputesByGroup disputes{schedule, runs};
  std::set<std::uint32_t> replicas;
  for (const Segment& segment : model.segments) {
    if (!segment.group || disputes.of(*segment.group).empty()) continue;
    for (const Dispute& dispute : disputes.of(*segment.group)) {
      for (const Copy& copy : dispute) replicas.insert(copy.replica);
    }
    break;  // The judge finds a fault by the end of this group.
  }
  return {replicas.begin(), replicas.end()};
}

Findings judge_round(const PlannedWorkload& model, const Schedule& schedule,
                     std::span<const RoundRecord> runs) {
  Findings findings = judge_mismatches(model, runs);
  DisputesByGroup disputes{schedule, runs};
  if (has_block_buckets(model.graph))
    findings =
        doubt_without_digests(model, disputes.of(ComparisonGroup::same_shard), runs[0].round);
  for (const Segment& segment : model.segments) {
    if (!findings.empty()) break;
    findings = segment.group
                   ? judge_probes(model, segment, disputes.of(*segment.group), runs[0].round)
                   : judge_collectives(model, schedule, segment, runs);
  }
  return findings;
}

}  // namespace shakedown
