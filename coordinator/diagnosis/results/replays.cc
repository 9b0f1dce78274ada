#include "coordinator/diagnosis/results/replays.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "coordinator/diagnosis/results/round_checks.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

bool is_tie(const F& finding) { return finding.replicas().empty(); }

std::set<std::uint32_t> culprits_of(const Findings& findings) {
  std::set<std::uint32_t> culprits;
  for (const F& finding : findings)
    culprits.insert(finding.replicas().begin(), finding.replicas().end());
  return culprits;
}

// Whether each replay by itself has that finding again, in the same operation.
bool is_in_every_replay(const F& finding, const std::vector<Findings>& replays) {
  const auto named = [](const F& one) { return is_tie(one) ? one.suspects() : one.replicas(); };
  return finding.has_operation() && std::ranges::all_of(replays, [&](const Findings& found) {
           return std::ranges::any_of(found, [&](const F& other) {
             return other.operation().SerializeAsString() ==
                        finding.operation().SerializeAsString() &&
                    std::ranges::any_of(named(finding), [&](std::uint32_t rank) {
                      return contains(named(other), rank);
                    });
           });
         });
}

F unrepeatable(F finding, const PlannedWorkload& model, const std::set<std::uint32_t>& all) {
  finding.mutable_replicas()->Assign(all.begin(), all.end());
  finding.set_summary("Results that do not repeat" + place_of(finding));
  blame_library(finding, model, "Every device disagrees with itself");
  return finding;
}

F against_reference(F::Kind kind, const PlannedWorkload& model, const pb::Comparison& comparison) {
  F finding;
  finding.set_kind(kind);
  finding.set_disposition(F::RETEST);
  const auto probe = static_cast<int>(comparison.probe());
  locate_tensor(finding, model, 0, probe);
  pb::Evidence& evidence = *finding.mutable_evidence();
  evidence.set_element(comparison.element());
  evidence.set_type(name_of(model.plan.tensors[model.plan.probes[probe].tensor].type));
  evidence.set_expected(comparison.expected());
  evidence.set_actual(comparison.actual());
  return finding;
}

}  // namespace

Findings judge_replays(const PlannedWorkload& model, const Schedule& schedule,
                       std::span<const RoundRecord> runs, Findings findings) {
  const std::string change = fmt::format("replay the round {} times", runs.size() - 1);
  const Findings again = judge_round(model, schedule, runs.subspan(1));
  const std::set<std::uint32_t> repeaters = culprits_of(again);
  if (model.kind->uses_a_library && repeaters.size() > 1 &&
      repeaters.size() == runs[0].facts.size() && again[0].kind() == F::SILENT_CORRUPTION) {
    findings = {unrepeatable(again[0], model, repeaters)};
    add_experiment(findings[0], change, "every replica was wrong");
    return findings;
  }

  const Findings together = judge_round(model, schedule, runs);
  if (!together.empty() && together[0].kind() == F::SILENT_CORRUPTION) {
    std::erase_if(findings,
                  [](const F& one) { return is_tie(one) && one.kind() == F::SILENT_CORRUPTION; });
    const std::set<std::uint32_t> known = culprits_of(findings);
    for (const F& finding : together) {
      if (is_tie(finding) || !known.contains(finding.replicas(0))) findings.push_back(finding);
    }
  }
  const auto each = mapped(runs.subspan(1), [&](const RoundRecord& run) {
    return judge_round(model, schedule, {&run, 1});
  });
  for (F& finding : findings) {
    if (is_in_every_replay(finding, each)) finding.set_rate(1);
    if (is_tie(finding)) {
      add_experiment(finding, change, again.empty() ? "all agreed" : "the disagreement repeated");
      continue;
    }
    const std::uint32_t culprit = finding.replicas(0);
    const bool repeats = repeaters.contains(culprit);
    // Another fault can hide this one, for the first wrong tensor spoils all that follows.
    const bool hidden = std::ranges::any_of(again, [&](const F& other) {
      return contains(other.suspects(), culprit) ||
             (other.kind() == F::SILENT_CORRUPTION && finding.kind() != other.kind());
    });
    add_experiment(finding, change,
                   repeats  ? "it was wrong again"
                   : hidden ? "another fault struck"
                            : "it was right each time");
    if (repeats) blame_device(finding);
    if (!repeats && !hidden) blame_chance(finding);
  }
  return findings;
}

void blame_chance(pb::Finding& finding) {
  finding.set_cause(F::TRANSIENT);
  finding.set_disposition(F::RETEST);
  finding.set_explanation("It was wrong once, and right when it did the same work again.");
  finding.set_action("Keep the device out of service until it passes `shakedown run burn-in`.");
}

void blame_library(F& finding, const PlannedWorkload& model, const std::string& why) {
  finding.set_cause(F::LIBRARY);
  finding.set_disposition(F::FIX_CONFIG);
  finding.set_action(
      fmt::format("{}, which points to the library. Run again {}with another version.", why,
                  model.is_drill() ? "" : "with --set train.engine=native, or "));
}

void blame_device(pb::Finding& finding) {
  finding.set_cause(F::DEVICE);
  finding.set_disposition(F::REPLACE);
  finding.set_explanation("It repeatedly gives wrong results where others are right.");
  finding.set_action("Take the device out of service; the same --seed repeats the fault.");
}

pb::Evidence make_evidence(DType type, std::uint64_t element, std::uint64_t expected_bits,
                           std::uint64_t actual_bits) {
  pb::Evidence evidence;
  evidence.set_element(element);
  evidence.set_type(name_of(type));
  evidence.set_expected(decode(type, expected_bits));
  evidence.set_actual(decode(type, actual_bits));
  evidence.set_expected_bits(fmt::format("0x{:0{}x}", expected_bits, 2 * size_of(type)));
  evidence.set_actual_bits(fmt::format("0x{:0{}x}", actual_bits, 2 * size_of(type)));
  for (std::uint32_t bit = 0; bit < 64; ++bit) {
    if (((expected_bits ^ actual_bits) >> bit & 1) != 0) evidence.add_differing_bits(bit);
  }
  return evidence;
}

std::optional<std::uint32_t> find_block(const pb::Inspection& wrong, const pb::Inspection& right) {
  for (int block = 0; block < std::min(wrong.block_digests_size(), right.block_digests_size());
       ++block) {
    if (wrong.block_digests(block) != right.block_digests(block)) return block;
  }
  return std::nullopt;
}

std::optional<pb::Evidence> find_element(DType type, std::uint32_t block,
                                         const pb::Inspection& wrong, const pb::Inspection& right) {
  const std::int64_t elements =
      std::min(std::ssize(wrong.block()), std::ssize(right.block())) / size_of(type);
  for (std::int64_t i = 0; i < elements; ++i) {
    const std::uint64_t expected = element_bits(right.block().data(), type, i);
    const std::uint64_t actual = element_bits(wrong.block().data(), type, i);
    if (expected != actual)
      return make_evidence(type, block * right.block_bytes() / size_of(type) + i, expected, actual);
  }
  return std::nullopt;
}

void settle_by_reference(pb::Finding& tie, std::uint32_t round, const DigestPair& pair,
                         const pb::Comparison& wrong, const pb::Comparison& right) {
  if (wrong.elements() == 0 || right.elements() == 0) return;
  const bool decided = (wrong.error() > 1) != (right.error() > 1);
  add_experiment(tie, "compare the element with the fp64 reference",
                 decided             ? "just one was wrong"
                 : wrong.error() > 1 ? "both were wrong"
                                     : "rounding could explain either");
  if (!decided) return;
  if (right.error() > 1) {
    pb::Evidence& evidence = *tie.mutable_evidence();
    const double expected = evidence.actual();
    evidence.set_actual(evidence.expected());
    evidence.set_expected(expected);
    evidence.mutable_expected_bits()->swap(*evidence.mutable_actual_bits());
  }
  const DigestPair::Side& culprit = right.error() > 1 ? pair.right : pair.wrong;
  tie.clear_suspects();
  tie.add_replicas(culprit.replica);
  tie.set_step(round * kStepsPerRound + culprit.phase);
  tie.set_summary("Silent corruption" + place_of(tie));
  blame_device(tie);
}

Findings judge_warm_ups(const PlannedWorkload& model, const Schedule& schedule,
                        const Members& members, std::span<const pb::Prepared> warm_ups) {
  if (model.is_drill()) return judge_warm_up_mismatches(model, warm_ups);
  Findings findings;
  const pb::Comparison* earliest = nullptr;
  std::set<std::uint32_t> classes;
  for (std::uint32_t rank = 0; rank < warm_ups.size(); ++rank) {
    const pb::Comparison& comparison = warm_ups[rank].reference();
    if (comparison.error() <= 1) continue;
    if (warm_ups[rank].reference_repeats()) {
      classes.insert(schedule.class_of(rank));
      if (earliest == nullptr || comparison.probe() < earliest->probe()) earliest = &comparison;
      continue;
    }
    F& finding = findings.emplace_back(against_reference(F::SILENT_CORRUPTION, model, comparison));
    finding.add_replicas(rank);
    finding.set_summary("Silent corruption" + place_of(finding) + " of the warm-up");
    blame_chance(finding);
  }
  if (earliest == nullptr) return findings;

  F& finding = findings.emplace_back(against_reference(F::WRONG_RESULT, model, *earliest));
  std::set<std::string> devices;
  for (std::uint32_t rank = 0; rank < warm_ups.size(); ++rank) {
    if (!classes.contains(schedule.class_of(rank))) continue;
    finding.add_replicas(rank);
    devices.insert(members[rank].device);
  }
  finding.set_summary("A result that differs from the fp64 reference" + place_of(finding));
  finding.set_action(
      "It repeats. Run again beside two like devices, to tell this device from the library.");
  if (devices.size() > 1) blame_library(finding, model, "Several devices have it");
  return findings;
}

}  // namespace shakedown
