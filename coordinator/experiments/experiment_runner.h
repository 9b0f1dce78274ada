#pragma once

#include <vector>

#include "coordinator/trial/trial_runner.h"

namespace shakedown {

// Runs the trials that a run adds to explain or confirm a finding. No other trial runs meanwhile.
class ExperimentRunner {
 public:
  ExperimentRunner(Fleet& fleet, TrialRunner& trials) : fleet_(fleet), trials_(trials) {}

  // Side by side, so no two may have a replica in common.
  std::vector<TrialResult> run(const std::vector<TrialSpec>& specs);

  // Ends their processes, so that the next trial has fresh ones.
  void refresh(const Members& members);

  const std::vector<pb::TrialSummary>& summaries() const { return summaries_; }

 private:
  Fleet& fleet_;
  TrialRunner& trials_;
  std::vector<pb::TrialSummary> summaries_;
};

// What every kind of experiment works with.
struct ExperimentTools {
  Fleet& fleet;
  ExperimentRunner& experiments;
  ReportBuilder& builder;
  RunObserver& observer;
};

// That trial as an experiment, from the round that was bad or lost.
TrialSpec as_experiment(const TrialRunner::Ended& trial);
void set_rounds(TrialSpec& spec, std::uint64_t rounds);

// Other numbers of replicas would split a global batch into other shapes.
inline void keep_the_share(TrialSpec& spec) {
  spec.batch = spec.model->graph.batch_of({0, static_cast<std::uint32_t>(spec.members.size())});
}

// Whether a sharded model was too large for so few replicas, which says nothing against them.
bool lacked_room(const TrialSpec& spec, const TrialResult& result);

pb::TrialSummary summarise_trial(const TrialRunner::Ended& trial);

}  // namespace shakedown
