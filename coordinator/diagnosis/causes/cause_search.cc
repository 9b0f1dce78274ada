#include "coordinator/diagnosis/causes/cause_search.h"

#include <algorithm>

#include "proto/protocol.h"

namespace shakedown {

CauseSearch::CauseSearch(const Case& examined, const Outcomes& outcomes)
    : of(examined),
      graph(build_graph(of.train, {0, replicas()})),
      result{of.finding},
      base{"", of.train, of.members, rounds_for(kTimesToPass * of.steps)},
      failing(of.finding.replicas().begin(), of.finding.replicas().end()),
      outcomes_(outcomes) {}

const Outcome* CauseSearch::look_up(const Experiment& experiment) {
  const auto known = outcomes_.find(experiment.change);
  if (known == outcomes_.end()) {
    result.wanted.push_back(experiment);
    return nullptr;
  }
  if (listed_.insert(experiment.change).second)
    add_experiment(result.finding, experiment.change, describe(known->second));
  return &known->second;
}

Experiment CauseSearch::vary(const std::string& change) const {
  Experiment experiment = base;
  experiment.change = change;
  return experiment;
}

std::optional<Remedy> CauseSearch::remedy(Remedy::Kind kind, std::int64_t batch) const {
  return make_remedy(kind, base.train, replicas() + of.idle.size(), result.finding.layer(), batch);
}

// A remedy must work where the failure was, unless that is known to be anywhere. Another global
// batch is split among the whole group, as it would be in the user's next run.
Experiment CauseSearch::apply(const Remedy& change) const {
  Experiment experiment = vary(change.change);
  experiment.train = change.train;
  experiment.members.insert(experiment.members.end(), of.idle.begin(), of.idle.end());
  experiment.members.resize(build_graph(change.train).replicas_used(experiment.members.size()));
  experiment.any_devices = result.showcase.has_value();
  return experiment;
}

void CauseSearch::accuse_hosts() {
  for (const Member& member : of.members) {
    if (std::ranges::binary_search(result.finding.replicas(), member.id))
      add_host(result.finding, member.host);
  }
}

std::size_t CauseSearch::first_failing() const {
  const auto found = std::ranges::find_if(
      of.members, [&](const Member& member) { return failing.contains(member.id); });
  return found == of.members.end() ? 0 : found - of.members.begin();
}

std::size_t CauseSearch::devices_of(const std::set<std::uint32_t>& ids) const {
  std::set<std::string> devices;
  for (const Member& member : of.members) {
    if (ids.contains(member.id)) devices.insert(unit_of(member));
  }
  return devices.size();
}

bool CauseSearch::shares_a_gpu() const {
  const ReplicaIds all = ids_of(of.members);
  return devices_of({all.begin(), all.end()}) < all.size();
}

}  // namespace shakedown
