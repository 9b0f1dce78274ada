#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/control/fleet.h"
#include "coordinator/diagnosis/failures.h"
#include "coordinator/diagnosis/round.h"

namespace shakedown {

// All that the replicas have said in one trial, and the one way to wait for more.
class TrialState {
 public:
  struct Run {
    RoundRecord record;
    std::size_t reported = 0;  // How many replicas' facts are in the record.
  };

  TrialState(Fleet& fleet, RunObserver& observer, const StepPlan& plan);

  // Takes in events until `done`. Returns false instead if a replica has failed, the run is
  // interrupted, or no replica has made progress for `timeout`.
  bool await(std::chrono::milliseconds timeout, const std::function<bool()>& done);

  // After a failure, gives the other replicas a moment to report the same fault or its echoes.
  void hear_the_rest();

  std::size_t size() const { return outcomes.size(); }
  bool has_failure() const { return failures_ > 0; }

  Progress progress;
  std::vector<ReplicaOutcome> outcomes;  // By replica, as is `warm_ups`.
  std::vector<pb::Prepared> warm_ups;
  std::size_t prepared = 0;
  std::size_t connected = 0;
  std::size_t finished = 0;
  std::map<std::uint32_t, Run> runs;  // By ticket; the trial adds and removes them.
  std::optional<std::string> interruption;
  std::optional<std::chrono::milliseconds> silence;  // The timeout that ran out.

 private:
  bool pump();
  void take(std::uint32_t replica, const pb::ReplicaEvent& event);
  void fail(std::uint32_t replica, const pb::Failure& failure);
  bool fits_plan(const pb::ReplicaEvent& event) const;

  Fleet& fleet_;
  RunObserver& observer_;
  const StepPlan& plan_;
  std::size_t failures_ = 0;
};

}  // namespace shakedown
