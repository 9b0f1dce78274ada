#include "coordinator/experiments/experiment_runner.h"

#include <algorithm>
#include <map>

#include "proto/protocol.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

constexpr Seconds kLongestExperiment = 60s;

// Many experiments will hang, so once it is known how long things take, they get no more than a
// multiple of that.
constexpr int kTimeoutFactor = 20;
constexpr Milliseconds kLeastTimeout = 10s;

}  // namespace

std::vector<TrialResult> ExperimentRunner::run(const std::vector<TrialSpec>& specs) {
  std::map<std::uint32_t, std::size_t> places;  // By the first member.
  for (const TrialSpec& spec : specs) {
    places.emplace(spec.members[0].id, places.size());
    trials_.launch(spec);
  }
  std::vector<TrialResult> results(specs.size());
  while (std::optional<TrialRunner::Ended> ended = trials_.next()) {
    summaries_.push_back(summarise_trial(*ended));
    results[places.at(ended->spec.members[0].id)] = std::move(ended->result);
  }
  return results;
}

void ExperimentRunner::refresh(const Members& members) {
  for (const Member& member : members) {
    const Fleet::Replica& replica = fleet_.replica(member.id);
    if (replica.alive && !replica.stopped) fleet_.stop(member.id, 0ms);
  }
}

TrialSpec as_experiment(const TrialRunner::Ended& trial) {
  TrialSpec spec = trial.spec;
  spec.experiment = "it again";
  spec.reference = false;
  spec.first_round += trial.result.good_rounds;
  spec.diagnose = false;
  spec.duration = kLongestExperiment;
  const auto shorten = [](Milliseconds& limit, Seconds usual) {
    if (usual.count() == 0) return;
    limit = std::min(
        limit, std::max(kLeastTimeout, std::chrono::ceil<Milliseconds>(kTimeoutFactor * usual)));
  };
  shorten(spec.timeout, trial.result.running / std::max(trial.result.judged_rounds, 1U));
  shorten(spec.connect_timeout, trial.result.connecting);
  return spec;
}

void set_rounds(TrialSpec& spec, std::uint64_t rounds) {
  spec.end_round = std::min<std::uint64_t>(spec.first_round + rounds, rounds_for(kMaxSteps));
}

bool lacked_room(const TrialSpec& spec, const TrialResult& result) {
  return spec.model->graph.is_sharded() && spec.members.size() < spec.planned_for &&
         contains(result.findings, F::OUT_OF_MEMORY, &F::kind);
}

pb::TrialSummary summarise_trial(const TrialRunner::Ended& trial) {
  pb::TrialSummary summary;
  for (const Member& member : trial.spec.members) summary.add_replicas(member.id);
  summary.set_verdict(trial.result.completed          ? pb::PASS
                      : trial.result.findings.empty() ? pb::INCONCLUSIVE
                                                      : pb::FAIL);
  summary.set_steps(trial.result.judged_rounds * kStepsPerRound);
  summary.set_experiment(!trial.spec.counts());
  return summary;
}

}  // namespace shakedown
