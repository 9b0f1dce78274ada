#pragma once

#include <optional>

#include "coordinator/diagnosis/repeats/repeat_findings.h"
#include "coordinator/trial/trial.h"

namespace shakedown {

// One replica repeats one operation alone.
class RepeatTrial {
 public:
  // `spec` is an experiment with one member, and has a `cancel_at`.
  RepeatTrial(Fleet& fleet, TrialSpec spec, const pb::Operation& operation,
              RepeatSearch::Limits limits);

  // After its trial has been given its events.
  void tick();
  void cancel();

  Trial& trial() { return trial_; }
  const Trial& trial() const { return trial_; }
  const RepeatSearch& search() const { return search_; }
  // The finding with all that has been learnt so far.
  pb::Finding judge(const pb::Finding& finding) const;

 private:
  std::string workload_that_shows_it(const pb::Operation& operation) const;

  Fleet& fleet_;
  RepeatSearch search_;
  Trial trial_;
  std::optional<Milliseconds> first_call_;
  std::vector<pb::Repeats::Reading> readings_;
};

// Also cancels it if its time is up.
void tick_in_time(Trial& trial, Milliseconds now);

}  // namespace shakedown
