#pragma once

#include <set>

#include "coordinator/diagnosis/causes/causes.h"

namespace shakedown {

// One pass over the outcomes so far. An experiment that is looked up is added to the finding if it
// has been run, and else to those that are wanted.
class CauseSearch {
 public:
  CauseSearch(const FailedTrial& failed, const Outcomes& outcomes);

  const Outcome* look_up(const Experiment& experiment);

  Experiment vary(ExperimentId::Kind kind, const std::string& change) const;
  std::optional<Remedy> remedy(Remedy::Kind kind, std::int64_t batch = 0) const;
  Experiment apply(const Remedy& change) const;

  // Names the culprits' hosts as at fault.
  void accuse_hosts();

  std::uint32_t replicas() const { return trial.members.size(); }
  std::size_t first_failing() const;
  std::size_t devices_of(const std::set<std::uint32_t>& ids) const;
  bool shares_a_gpu() const;

  const FailedTrial& trial;
  const Graph graph;  // Of role 0.
  Diagnosis result;
  Experiment base;                  // How the failure is brought about,
  std::set<std::uint32_t> failing;  // and on which replicas.

 private:
  const Outcomes& outcomes_;
  std::set<ExperimentId> listed_;
};

// For a finding whose cause is settled; in workarounds.cc.
void find_workarounds(CauseSearch& search);

}  // namespace shakedown
