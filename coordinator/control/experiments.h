#pragma once

#include <optional>
#include <vector>

#include "coordinator/control/trials.h"

namespace shakedown {

// The trials that a run adds to explain or confirm a finding. No other trial runs meanwhile. What
// they find besides goes into the ledger, and ends them.
class Experiments {
 public:
  Experiments(Trials& trials, Ledger& ledger, RunObserver& observer)
      : trials_(trials), ledger_(ledger), observer_(observer) {}

  // Returns the finding of `failed`, which has only suspects, with what could be learnt. `others`
  // are healthy replicas outside that trial.
  pb::Finding explain(pb::Finding finding, const Trials::Ended& failed, const Members& others);

  // Runs those trials once more, and returns their timings; none if any did not complete.
  std::vector<Timing> time_again(const std::vector<Trials::Ended>& trials);

  const std::vector<pb::TrialSummary>& summaries() const { return summaries_; }

 private:
  void ask_a_third(pb::Finding& tie, TrialSpec spec, const Members& others);
  void locate(pb::Finding& finding, TrialSpec spec, const Members& others);
  std::optional<std::vector<bool>> try_groups(pb::Finding& finding, const TrialSpec& spec,
                                              const std::vector<Members>& groups);
  std::vector<TrialResult> run(const std::vector<TrialSpec>& specs);

  Trials& trials_;
  Ledger& ledger_;
  RunObserver& observer_;
  std::vector<pb::TrialSummary> summaries_;
  std::uint32_t last_rounds_ = 0;  // The good ones of the latest trial.
};

pb::TrialSummary summarise_trial(const Trials::Ended& trial);

}  // namespace shakedown
