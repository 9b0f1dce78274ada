#pragma once

#include <list>
#include <optional>
#include <vector>

#include "coordinator/report/builder/report_builder.h"
#include "coordinator/trial/trial.h"

namespace shakedown {

// Runs trials side by side, each on its own replicas.
class TrialRunner {
 public:
  struct Ended {
    TrialSpec spec;
    TrialResult result;
  };

  TrialRunner(Fleet& fleet, RunObserver& observer, ReportBuilder& builder)
      : fleet_(fleet),
        observer_(observer),
        builder_(builder),
        by_replica_(fleet.members().size()) {}

  void launch(TrialSpec spec);

  // Waits for a trial to end, or returns nothing if none runs. An interruption cancels them all.
  // The findings of a trial that counts are in the report builder from the moment that they are
  // known.
  std::optional<Ended> next();

  void cancel_all();

 private:
  void advance();
  void post_pending();
  void cancel_the_unfit();

  Fleet& fleet_;
  RunObserver& observer_;
  ReportBuilder& builder_;
  std::list<Trial> running_;
  std::vector<Trial*> by_replica_;
  Milliseconds last_tick_{};
  bool any_over_ = false;
};

}  // namespace shakedown
