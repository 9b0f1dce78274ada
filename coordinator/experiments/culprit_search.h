#pragma once

#include <optional>
#include <vector>

#include "coordinator/experiments/experiment_runner.h"

namespace shakedown {

// The experiments that find the culprit of a finding which has only suspects, or the cause of a
// drill's. What they find besides goes into the report builder, and ends them.
class CulpritSearch {
 public:
  explicit CulpritSearch(const ExperimentTools& with) : with_(with) {}

  // Returns the finding of `failed`, which has only suspects, with what could be learnt. `others`
  // are healthy replicas outside that trial.
  pb::Finding explain(pb::Finding finding, const TrialRunner::Ended& failed, const Members& others);

  // A drill has no model to vary, so the cause of its error is what running it again shows. It
  // takes its time from `budget`.
  pb::Finding repeat(pb::Finding finding, const TrialRunner::Ended& failed, bool others_passed,
                     Milliseconds& budget);

 private:
  void ask_a_third(pb::Finding& tie, TrialSpec spec, const Members& others);
  void locate(pb::Finding& finding, TrialSpec spec, const Members& others);
  std::optional<std::vector<bool>> try_groups(pb::Finding& finding, const TrialSpec& spec,
                                              const std::vector<Members>& groups);
  TrialSpec for_group(TrialSpec spec, const Members& group) const;
  void try_transports(pb::Finding& finding, TrialSpec spec);

  ExperimentTools with_;
  std::uint32_t last_rounds_ = 0;  // The good ones of the latest trial.
  Seconds connecting_{};           // For each replica, in the slowest group that has passed.
};

}  // namespace shakedown
