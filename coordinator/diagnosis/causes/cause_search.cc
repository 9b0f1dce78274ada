#include "coordinator/diagnosis/causes/cause_search.h"

#include <algorithm>

#include "proto/protocol.h"

namespace shakedown {

CauseSearch::CauseSearch(const FailedTrial& failed, const Outcomes& outcomes)
    : trial(failed),
      graph(build_graph(trial.train, {0, replicas()})),
      result{trial.finding},
      base{{}, "", trial.train, trial.members, rounds_for(kTimesToPass * trial.steps)},
      failing(trial.finding.replicas().begin(), trial.finding.replicas().end()),
      outcomes_(outcomes) {}

const Outcome* CauseSearch::look_up(const Experiment& experiment) {
  const auto known = outcomes_.find(experiment.id);
  if (known == outcomes_.end()) {
    result.wanted.push_back(experiment);
    return nullptr;
  }
  if (listed_.insert(experiment.id).second)
    add_experiment(result.finding, experiment.change, describe(known->second));
  return &known->second;
}

Experiment CauseSearch::vary(ExperimentId::Kind kind, const std::string& change) const {
  Experiment experiment = base;
  experiment.id = {kind};
  experiment.change = change;
  return experiment;
}

std::optional<Remedy> CauseSearch::remedy(Remedy::Kind kind, std::int64_t batch) const {
  return make_remedy(kind, base.train, replicas() + trial.idle.size(), result.finding.layer(),
                     batch);
}

// A remedy must work where the failure was, unless that is known to be anywhere. Another global
// batch is split among the whole group, as it would be in the user's next run.
Experiment CauseSearch::apply(const Remedy& change) const {
  Experiment experiment = vary(ExperimentId::Kind::remedy, change.change);
  experiment.id.remedy = change.kind;
  experiment.id.batch =
      change.train.has_batch() ? change.train.batch() : change.train.global_batch();
  experiment.train = change.train;
  append(experiment.members, trial.idle);
  experiment.members.resize(build_graph(change.train).replicas_used(experiment.members.size()));
  experiment.any_devices = result.reproduction.has_value();
  return experiment;
}

void CauseSearch::accuse_hosts() {
  for (const Member& member : trial.members) {
    if (std::ranges::binary_search(result.finding.replicas(), member.id))
      add_host(result.finding, member.host);
  }
}

std::size_t CauseSearch::first_failing() const {
  const auto found = std::ranges::find_if(
      trial.members, [&](const Member& member) { return failing.contains(member.id); });
  return found == trial.members.end() ? 0 : found - trial.members.begin();
}

std::size_t CauseSearch::devices_of(const std::set<std::uint32_t>& ids) const {
  std::set<std::string> devices;
  for (const Member& member : trial.members) {
    if (ids.contains(member.id)) devices.insert(unit_of(member));
  }
  return devices.size();
}

bool CauseSearch::shares_a_gpu() const {
  const ReplicaIds all = ids_of(trial.members);
  return devices_of({all.begin(), all.end()}) < all.size();
}

}  // namespace shakedown
