#include "coordinator/experiments/culprit_search.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranges.h"
#include "coordinator/diagnosis/causes/experiment.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/results/replays.h"
#include "coordinator/planning/groups.h"
#include "workloads/kinds/drills.h"

namespace shakedown {
namespace {

constexpr int kConnectingFactor = 20;
constexpr Milliseconds kLeastToConnect{20'000};

// Whether some links carry data only in some rounds.
bool meets_in_turns(const pb::Workload& drill) {
  const auto& operations = drill.collective().operations();
  return contains(operations, pb::Collective::SEND_RECEIVE) &&
         !contains(operations, pb::Collective::ALL_TO_ALL);
}

}  // namespace

pb::Finding CulpritSearch::explain(pb::Finding finding, const TrialRunner::Ended& failed,
                                   const Members& others) {
  TrialSpec spec = as_experiment(failed);
  keep_the_share(spec);
  if (is_collective(finding)) {
    set_rounds(spec, std::uint64_t{kTimesToPass} * (failed.result.good_rounds + 1));
    locate(finding, spec, others);
  } else {
    set_rounds(spec, 1);
    ask_a_third(finding, spec, others);
  }
  return finding;
}

void CulpritSearch::ask_a_third(pb::Finding& tie, TrialSpec spec, const Members& others) {
  if (others.empty()) return;
  // Last, since under DataParallel the first replica is in a class of its own.
  const Member& partner = spec.members.emplace_back(others.front());
  const std::string change = fmt::format("run the round again beside replica {}", partner.id);
  const Findings found = with_.experiments.run({spec})[0].findings;
  if (found.size() != 1 || found[0].kind() != tie.kind() || found[0].replicas_size() != 1 ||
      !contains(tie.suspects(), found[0].replicas(0))) {
    add_experiment(tie, change, found.empty() ? "all agreed" : "it did not decide");
    if (!found.empty() && !found[0].hosts().empty()) with_.builder.add(found);
    return;
  }
  tie.clear_suspects();
  tie.clear_evidence();  // Which of its values was the right one was not known.
  tie.MergeFrom(found[0]);
  add_experiment(tie, change, "one was outvoted");
  blame_device(tie);
}

void CulpritSearch::locate(pb::Finding& finding, TrialSpec spec, const Members& others) {
  with_.observer.on_note(
      fmt::format("Regrouping {} to find the fault", name_replicas(ids_of(spec.members))));
  connecting_ = {};
  const std::optional<std::vector<bool>> again = try_groups(finding, spec, {spec.members});
  if (!again) return;
  if (!again->front() && finding.kind() == F::COLLECTIVE_CORRUPTION &&
      finding.suspects_size() == 1) {
    accuse(finding, {*std::ranges::find(spec.members, finding.suspects(0), &Member::id)});
    finding.clear_suspects();
    return blame_chance(finding);
  }
  if (!again->front()) {
    finding.set_cause(F::TRANSIENT);
    finding.set_action(
        "It did not come back, so it could not be traced. Test these replicas again with "
        "`shakedown run burn-in`.");
    return;
  }
  set_rounds(spec, std::uint64_t{kTimesToPass} * (last_rounds_ + 1));
  const auto run_groups = [&](const std::vector<Members>& groups) {
    return try_groups(finding, spec, groups);
  };
  const std::optional<Location> location = regroup(spec.members, others, run_groups);
  if (!location) return;
  // What one receiver saw says nothing of a fault that lies elsewhere.
  if (finding.suspects_size() == 1 &&
      !contains(location->members, finding.suspects(0), &Member::id))
    finding.clear_evidence();
  narrow_down(finding, *location);
  if (finding.cause() != F::DEVICE) try_transports(finding, spec);
}

// NCCL reads its settings once in a process. Replicas that share a GPU use sockets in any case.
void CulpritSearch::try_transports(pb::Finding& finding, TrialSpec spec) {
  if (with_.fleet.on_cpu() || with_.fleet.shares_gpu(spec.members[0].id)) return;
  const std::size_t hosts = by_host(spec.members).size();
  for (const pb::Start::Transport transport : {pb::Start::P2P, pb::Start::SHM, pb::Start::IB}) {
    if (transport == pb::Start::IB ? hosts == 1 : hosts == spec.members.size()) continue;
    if (with_.observer.interruption() || !with_.builder.are_fit(spec.members)) return;
    spec.transport_off = transport;
    spec.experiment = fmt::format("NCCL_{}_DISABLE=1", pb::Start::Transport_Name(transport));
    with_.experiments.refresh(spec.members);
    const TrialResult result = with_.experiments.run({spec})[0];
    with_.experiments.refresh(spec.members);
    if (!result.completed && result.findings.empty()) continue;
    add_experiment(finding, spec.experiment, result.completed ? "passes" : "fails");
    if (!result.completed) continue;
    finding.add_workarounds("set " + spec.experiment);
    finding.set_action(
        fmt::format("{} Until then, set {} (tried: passes).", finding.action(), spec.experiment));
    return;
  }
}

TrialSpec CulpritSearch::for_group(TrialSpec spec, const Members& group) const {
  spec.members = group;
  spec.experiment = name_replicas(ids_of(group));
  if (meets_in_turns(spec.model->spec) &&
      spec.end_round - spec.first_round < rounds_to_meet(group.size()))
    set_rounds(spec, rounds_to_meet(group.size()));
  // Where a link is dead from the start, the failed trial does not show how long connecting takes.
  if (connecting_.count() > 0) {
    const auto usual = std::chrono::ceil<Milliseconds>(connecting_ * group.size());
    spec.connect_timeout =
        std::min(spec.connect_timeout, std::max(kLeastToConnect, kConnectingFactor * usual));
  }
  return spec;
}

std::optional<std::vector<bool>> CulpritSearch::try_groups(pb::Finding& finding,
                                                           const TrialSpec& spec,
                                                           const std::vector<Members>& groups) {
  const auto specs = mapped(groups, [&](const Members& group) { return for_group(spec, group); });
  std::vector<bool> failed;
  bool sound = true;
  for (const TrialResult& result : with_.experiments.run(specs)) {
    const Members& group = groups[failed.size()];
    // A replica that is alone sends nothing, so there the same wrong data is its own.
    const auto is_the_fault = [&](const pb::Finding& one) {
      return is_collective(one) ||
             (group.size() == 1 && finding.kind() == F::COLLECTIVE_CORRUPTION &&
              one.kind() == F::SILENT_CORRUPTION);
    };
    const bool showed =
        !result.findings.empty() && std::ranges::all_of(result.findings, is_the_fault);
    const bool whole = with_.builder.are_fit(group);
    failed.push_back(showed);
    last_rounds_ = result.good_rounds;
    if (result.completed && group.size() > 1)
      connecting_ = std::max(connecting_, result.connecting / group.size());
    if (whole && (showed || result.completed)) {
      add_experiment(finding, "run " + name_replicas(ids_of(group)), showed ? "failed" : "passed");
    } else if (lacked_room(specs[failed.size() - 1], result)) {
      add_experiment(finding, "run " + name_replicas(ids_of(group)),
                     "the model is too large for them");
      sound = false;
    } else {
      if (!showed) with_.builder.add(result.findings);
      sound = false;
    }
  }
  return sound ? std::optional(failed) : std::nullopt;
}

pb::Finding CulpritSearch::repeat(pb::Finding finding, const TrialRunner::Ended& failed,
                                  bool others_passed, Milliseconds& budget) {
  TrialSpec spec = as_experiment(failed);
  spec.on_trial.assign(finding.replicas().begin(), finding.replicas().end());
  std::erase_if(spec.members, [&](const Member& member) {
    return with_.fleet.is_lost(member.id) ||
           (!contains(spec.on_trial, member.id) && !with_.builder.are_fit({member}));
  });
  if (budget.count() <= 0 || !std::ranges::includes(ids_of(spec.members), spec.on_trial))
    return finding;
  const Milliseconds began = with_.fleet.now();
  spec.cancel_at = began + budget;
  set_rounds(spec, std::uint64_t{kTimesToPass} * (failed.result.good_rounds + 1));
  with_.experiments.refresh(spec.members);
  const TrialResult result = with_.experiments.run({spec})[0];
  budget -= with_.fleet.now() - began;

  const bool same = std::ranges::any_of(result.findings, [&](const pb::Finding& one) {
    return one.kind() == finding.kind() && std::ranges::equal(one.replicas(), finding.replicas());
  });
  const bool passed = result.completed && spec.first_round + result.judged_rounds >= spec.end_round;
  add_experiment(finding, "replay", same ? "fails" : passed ? "passes" : "undecided");
  const auto is_spared = [&](const Member& member) {
    return std::ranges::none_of(spec.members, [&](const Member& one) {
      return contains(spec.on_trial, one.id) && unit_of(one) == unit_of(member);
    });
  };
  if (passed) {
    blame_chance(finding);
    finding.set_explanation("It did not happen again in a run with five times as many steps.");
  } else if (same &&
             (finding.kind() == F::OUT_OF_MEMORY || finding.kind() == F::UNSUPPORTED_SHAPE)) {
    finding.set_cause(F::WORKLOAD);
    finding.set_disposition(F::FIX_MODEL);
    finding.set_explanation("It comes back in fresh processes.");
    finding.set_action("Give smaller sizes with --set; `shakedown check` prints them.");
  } else if (same && (others_passed || std::ranges::any_of(spec.members, is_spared))) {
    blame_device(finding);
    for (const Member& member : spec.members) {
      if (contains(spec.on_trial, member.id)) add_host(finding, member.host);
    }
  } else {
    finding.set_explanation(
        same ? "It happens again, but no other device passed the same test for comparison."
             : "The replay did not decide.");
  }
  return finding;
}

}  // namespace shakedown
