#include <fmt/format.h>

#include <bit>
#include <set>

#include "coordinator/diagnosis/results/replays.h"
#include "coordinator/diagnosis/results/round_checks.h"
#include "proto/protocol.h"
#include "workloads/kinds/units.h"

namespace shakedown {
namespace {

struct ReportedMismatch {
  std::uint32_t step = 0;
  Role role;
  const pb::Mismatch* mismatch = nullptr;
  bool relayed = false;

  std::uint32_t partner() const { return partner_of(role, step / kStepsPerRound); }
};

F describe(F::Kind kind, const char* what, const PlannedWorkload& model,
           const ReportedMismatch& reported) {
  const pb::Mismatch& mismatch = *reported.mismatch;
  const Stage& stage = model.plan.stages[mismatch.stage()];
  const Tensor& tensor =
      model.plan.tensors[mismatch.in_input() ? stage.sent : model.plan.result_of(stage)];
  F finding;
  finding.set_kind(kind);
  finding.set_disposition(F::RETEST);
  locate_tensor(finding, model, reported.step, stage.first_probe);
  finding.set_tensor(tensor.name);
  finding.set_summary(what + place_of(finding));
  if (mismatch.has_sm()) finding.add_sms(mismatch.sm());
  if (const Node& node = model.graph.nodes[stage.node]; node.kind_name == kUnitNode)
    finding.set_unit(node.name);
  if (mismatch.address() == 0) return finding;

  pb::Evidence& evidence = *finding.mutable_evidence();
  evidence = make_evidence(tensor.type, mismatch.element(), mismatch.expected_bits(),
                           mismatch.actual_bits());
  evidence.set_address(fmt::format("0x{:x}", mismatch.address()));
  evidence.set_wrong_elements(mismatch.count());
  if (mismatch.estimated()) {
    evidence.set_expected(std::bit_cast<double>(mismatch.expected_bits()));
    evidence.clear_expected_bits();
    evidence.clear_differing_bits();
  }
  return finding;
}

F in_own_device(const PlannedWorkload& model, const ReportedMismatch& reported) {
  F finding = describe(F::SILENT_CORRUPTION, "Silent corruption", model, reported);
  finding.add_replicas(reported.role.rank);
  finding.set_action(
      "Keep this replica's device out of service and run again with the same --seed: a "
      "fault that returns on that device is the device's.");
  return finding;
}

F on_the_way(const PlannedWorkload& model, const ReportedMismatch& reported,
             const ReplicaIds& suspects) {
  F finding = describe(F::COLLECTIVE_CORRUPTION, "Wrong data", model, reported);
  finding.mutable_suspects()->Add(suspects.begin(), suspects.end());
  if (suspects.empty()) finding.add_replicas(reported.role.rank);
  finding.set_action(
      suspects.size() <= 1
          ? "No other replica has it wrong, so it changed on its way to this receiver. Check its "
            "links, and run again."
          : "A link or one of its ends changed the data. Run again with smaller groups "
            "(--set groups=pairs) to find which.");
  return finding;
}

// The mismatches of one call.
Findings judge_exchange(const PlannedWorkload& model, const std::vector<ReportedMismatch>& all) {
  using C = pb::Collective;
  const ReportedMismatch& first = all.front();
  const std::uint32_t replicas = first.role.replicas;
  Findings findings;
  for (const ReportedMismatch& reported : all) {
    if (reported.mismatch->in_input()) findings.push_back(in_own_device(model, reported));
  }
  if (!findings.empty()) return findings;

  const Transfer transfer(model.graph, model.plan, model.plan.stages[first.mismatch->stage()],
                          replicas);
  const bool alike = transfer.operation == C::ALL_REDUCE || transfer.operation == C::ALL_GATHER ||
                     transfer.operation == C::BROADCAST;
  if (replicas == 1) return {on_the_way(model, first, {})};
  // The link to the last of a chain spoils that one's data alone, so even it is only a suspect.
  if (alike && all.size() == 1) return {on_the_way(model, first, {first.role.rank})};
  std::set<std::uint32_t> suspects;
  for (const ReportedMismatch& reported : all) {
    suspects.insert(reported.role.rank);
    if (transfer.operation == C::SEND_RECEIVE) {
      suspects.insert(reported.partner());
    } else if (transfer.operation == C::ALL_TO_ALL && reported.mismatch->count() == 1) {
      suspects.insert(std::min<std::uint64_t>(
          reported.mismatch->element() * replicas / transfer.output, replicas - 1));
    } else if (&reported == &first || transfer.operation == C::ALL_TO_ALL) {
      for (std::uint32_t rank = 0; rank < replicas; ++rank) suspects.insert(rank);
    }
  }
  return {on_the_way(model, first, {suspects.begin(), suspects.end()})};
}

F judge_one(const PlannedWorkload& model, const ReportedMismatch& reported) {
  const bool to_peer = static_cast<int>(reported.mismatch->stage()) == model.plan.swap_stage;
  if (!to_peer || reported.partner() == reported.role.rank) return in_own_device(model, reported);
  const ReplicaIds ends = {std::min(reported.role.rank, reported.partner()),
                           std::max(reported.role.rank, reported.partner())};
  if (reported.relayed) return on_the_way(model, reported, ends);
  F finding = describe(F::PEER_TO_PEER, "Wrong data after a direct copy between two devices", model,
                       reported);
  finding.mutable_suspects()->Add(ends.begin(), ends.end());
  finding.set_cause(F::LINK);
  finding.set_explanation("Their copies from and to the host, just before, were right.");
  finding.set_action(
      "Check that the IOMMU is off or in pass-through and that ACS is off on the PCIe "
      "switches. If they are, the link or one of the two devices is faulty.");
  return finding;
}

// `all` is in the order of time.
Findings judge(const PlannedWorkload& model, std::vector<ReportedMismatch> all) {
  if (all.empty()) return {};
  const ReportedMismatch first = all.front();
  if (model.spec.has_collective()) {
    std::erase_if(all, [&](const ReportedMismatch& reported) {
      return reported.step != first.step || reported.mismatch->stage() != first.mismatch->stage();
    });
    return judge_exchange(model, all);
  }
  std::set<std::uint32_t> named;
  std::erase_if(all, [&](const ReportedMismatch& reported) {
    return !named.insert(reported.role.rank).second;
  });
  // An error that every device makes in every placement need not be the hardware's.
  if (named.size() == first.role.replicas &&
      std::ranges::all_of(
          all, [](const ReportedMismatch& reported) { return reported.mismatch->estimated(); })) {
    F finding =
        describe(F::WRONG_RESULT, "A result that differs from the fp64 reference", model, first);
    finding.mutable_replicas()->Add(named.begin(), named.end());
    finding.set_action(
        "The error does not depend on where the operands are. Run again beside a like device that "
        "is "
        "known to be good, to tell the devices from the library.");
    return {finding};
  }
  Findings findings;
  for (const ReportedMismatch& reported : all) findings.push_back(judge_one(model, reported));
  return findings;
}

void sort_by_time(std::vector<ReportedMismatch>& all) {
  std::ranges::stable_sort(all, {}, [](const ReportedMismatch& reported) {
    return std::pair(reported.step, reported.mismatch->stage());
  });
}

}  // namespace

Findings judge_mismatches(const PlannedWorkload& model, std::span<const RoundRecord> runs) {
  std::vector<ReportedMismatch> all;
  for (const RoundRecord& record : runs) {
    std::vector<ReportedMismatch> own;
    const auto replicas = static_cast<std::uint32_t>(record.facts.size());
    for (std::uint32_t rank = 0; rank < replicas; ++rank) {
      for (std::uint32_t step = record.round * kStepsPerRound;
           const pb::StepFacts& facts : record.facts[rank].steps()) {
        for (const pb::Mismatch& mismatch : facts.mismatches())
          own.push_back({step, {rank, replicas}, &mismatch, facts.relayed()});
        ++step;
      }
    }
    sort_by_time(own);
    append(all, own);
    if (model.spec.has_collective() && !all.empty()) break;
  }
  return judge(model, all);
}

Findings judge_warm_up_mismatches(const PlannedWorkload& model,
                                  std::span<const pb::Prepared> warm_ups) {
  Findings findings;
  for (std::uint32_t rank = 0; rank < warm_ups.size(); ++rank) {
    if (warm_ups[rank].mismatches().empty()) continue;
    F& finding =
        findings.emplace_back(in_own_device(model, {0, {rank}, &warm_ups[rank].mismatches(0)}));
    finding.set_summary(finding.summary() + " of the warm-up");
    blame_chance(finding);
  }
  return findings;
}

}  // namespace shakedown
