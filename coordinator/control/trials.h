#pragma once

#include <list>
#include <optional>
#include <vector>

#include "coordinator/control/ledger.h"
#include "coordinator/control/trial.h"

namespace shakedown {

// Runs trials side by side, each on its own replicas.
class Trials {
 public:
  struct Ended {
    TrialSpec spec;
    TrialResult result;
  };

  Trials(Fleet& fleet, RunObserver& observer, Ledger& ledger)
      : fleet_(fleet), observer_(observer), ledger_(ledger), by_replica_(fleet.members().size()) {}

  void launch(TrialSpec spec);

  // Waits for a trial to end, or returns nothing if none runs. An interruption cancels them all.
  // The findings of a trial that counts are in the ledger from the moment that they are known.
  std::optional<Ended> next();

  void cancel_all();

 private:
  void advance();
  void post_pending();
  void cancel_the_unfit();

  Fleet& fleet_;
  RunObserver& observer_;
  Ledger& ledger_;
  std::list<Trial> running_;
  std::vector<Trial*> by_replica_;
  Fleet::Time last_tick_{};
  bool any_over_ = false;
};

}  // namespace shakedown
