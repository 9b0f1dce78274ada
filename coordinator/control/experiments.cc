#include "coordinator/control/experiments.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "coordinator/diagnosis/groups.h"
#include "coordinator/diagnosis/merge.h"
#include "coordinator/diagnosis/replays.h"
#include "proto/protocol.h"
#include "workloads/load.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// A group has passed when it has run this many times the rounds that the failure took, or as long
// as it can be given.
constexpr std::uint32_t kRoundsToPass = 5;
constexpr Seconds kLongestExperiment = 60s;

// Half of the groups will hang, so once it is known how long things take, they get no more than a
// multiple of that.
constexpr int kPatienceFactor = 20;
constexpr milliseconds kLeastPatience = 10s;

constexpr std::uint32_t kFewestTimedRounds = 6;
constexpr Seconds kShortestTiming = 2s;

TrialSpec as_experiment(const Trials::Ended& trial) {
  TrialSpec spec = trial.spec;
  spec.experiment = true;
  spec.diagnose = false;
  spec.duration = kLongestExperiment;
  const auto shorten = [](milliseconds& patience, Seconds usual) {
    if (usual.count() == 0) return;
    patience = std::min(
        patience,
        std::max(kLeastPatience, std::chrono::ceil<milliseconds>(kPatienceFactor * usual)));
  };
  shorten(spec.timeout, trial.result.running / std::max(trial.result.judged_rounds, 1U));
  shorten(spec.connect_timeout, trial.result.connecting);
  return spec;
}

void set_rounds(TrialSpec& spec, std::uint64_t rounds) {
  spec.end_round = std::min<std::uint64_t>(spec.first_round + rounds, rounds_for(kMaxSteps));
}

}  // namespace

pb::TrialSummary summarise_trial(const Trials::Ended& trial) {
  pb::TrialSummary summary;
  for (const Member& member : trial.spec.members) summary.add_replicas(member.id);
  summary.set_verdict(trial.result.completed          ? pb::PASS
                      : trial.result.findings.empty() ? pb::INCONCLUSIVE
                                                      : pb::FAIL);
  summary.set_steps(trial.result.judged_rounds * kStepsPerRound);
  summary.set_experiment(trial.spec.experiment);
  return summary;
}

pb::Finding Experiments::explain(pb::Finding finding, const Trials::Ended& failed,
                                 const Members& others) {
  TrialSpec spec = as_experiment(failed);
  spec.first_round += failed.result.good_rounds;
  if (is_collective(finding)) {
    set_rounds(spec, std::uint64_t{kRoundsToPass} * (failed.result.good_rounds + 1));
    locate(finding, spec, others);
  } else {
    set_rounds(spec, 1);
    ask_a_third(finding, spec, others);
  }
  return finding;
}

void Experiments::ask_a_third(pb::Finding& tie, TrialSpec spec, const Members& others) {
  if (others.empty()) return;
  // Last, since under DataParallel the first replica is in a class of its own.
  const auto third = std::ranges::find_if(
      others, [&](const Member& other) { return other.id > spec.members[0].id; });
  const Member& partner = third == others.end() ? others.front() : *third;
  spec.members.insert(std::ranges::lower_bound(spec.members, partner.id, {}, &Member::id), partner);
  const std::string change = fmt::format("run the round again beside replica {}", partner.id);
  const Findings found = run({spec})[0].findings;
  if (found.size() != 1 || found[0].kind() != tie.kind() || found[0].replicas_size() != 1 ||
      !contains(tie.suspects(), found[0].replicas(0))) {
    add_experiment(tie, change, found.empty() ? "all agreed" : "it did not decide");
    if (!found.empty() && !found[0].hosts().empty()) ledger_.add(found);
    return;
  }
  tie.clear_suspects();
  tie.clear_evidence();  // Which of its values was the right one was not known.
  tie.MergeFrom(found[0]);
  add_experiment(tie, change, "one was outvoted");
  blame_device(tie);
}

void Experiments::locate(pb::Finding& finding, TrialSpec spec, const Members& others) {
  observer_.on_note(
      fmt::format("Regrouping {} to find the fault", name_replicas(ids_of(spec.members))));
  const std::optional<std::vector<bool>> again = try_groups(finding, spec, {spec.members});
  if (!again) return;
  if (!again->front()) {
    finding.set_cause(pb::Finding::TRANSIENT);
    finding.set_action(
        "It did not come back, so it could not be traced. These replicas stay suspects: give them "
        "a long run.");
    return;
  }
  set_rounds(spec, std::uint64_t{kRoundsToPass} * (last_rounds_ + 1));
  const auto run_groups = [&](const std::vector<Members>& groups) {
    return try_groups(finding, spec, groups);
  };
  if (const std::optional<Location> location = regroup(spec.members, others, run_groups))
    narrow_down(finding, *location);
}

std::optional<std::vector<bool>> Experiments::try_groups(pb::Finding& finding,
                                                         const TrialSpec& spec,
                                                         const std::vector<Members>& groups) {
  std::vector<TrialSpec> specs;
  for (const Members& group : groups) specs.emplace_back(spec).members = group;
  std::vector<bool> failed;
  bool sound = true;
  for (const TrialResult& result : run(specs)) {
    const Members& group = groups[failed.size()];
    const bool showed =
        !result.findings.empty() && std::ranges::all_of(result.findings, is_collective);
    const bool whole = ledger_.fit(group).size() == group.size();
    failed.push_back(showed);
    last_rounds_ = result.good_rounds;
    if (whole && (showed || result.completed)) {
      add_experiment(finding, "run " + name_replicas(ids_of(group)), showed ? "failed" : "passed");
    } else {
      if (!showed) ledger_.add(result.findings);
      sound = false;
    }
  }
  return sound ? std::optional(failed) : std::nullopt;
}

std::vector<Timing> Experiments::time_again(const std::vector<Trials::Ended>& trials) {
  std::vector<TrialSpec> specs;
  for (const Trials::Ended& trial : trials) {
    const Members fit = ledger_.fit(trial.spec.members);
    if (fit.empty()) continue;
    TrialSpec& spec = specs.emplace_back(trial.spec);
    spec.members = fit;
    spec.experiment = true;
    spec.first_round += trial.result.judged_rounds;
    spec.duration = Seconds::max();
    const double rounds =
        std::ceil(kShortestTiming / trial.result.running * trial.result.judged_rounds);
    set_rounds(spec, std::max(kFewestTimedRounds, static_cast<std::uint32_t>(rounds)));
  }
  std::vector<Timing> timings;
  bool completed = true;
  for (const TrialResult& result : run(specs)) {
    ledger_.add(result.findings);
    timings.insert(timings.end(), result.timings.begin(), result.timings.end());
    completed = completed && result.completed;
  }
  return completed ? timings : std::vector<Timing>();
}

std::vector<TrialResult> Experiments::run(const std::vector<TrialSpec>& specs) {
  std::map<std::uint32_t, std::size_t> places;  // By the first member.
  for (const TrialSpec& spec : specs) {
    places.emplace(spec.members[0].id, places.size());
    trials_.launch(spec);
  }
  std::vector<TrialResult> results(specs.size());
  while (std::optional<Trials::Ended> ended = trials_.next()) {
    summaries_.push_back(summarise_trial(*ended));
    results[places.at(ended->spec.members[0].id)] = std::move(ended->result);
  }
  return results;
}

}  // namespace shakedown
