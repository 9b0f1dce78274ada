// From a failure and the experiments so far to its cause, and to the experiments that come next.
// docs/diagnosis.md has the table that this follows.
#pragma once

#include <optional>
#include <vector>

#include "coordinator/diagnosis/causes/experiment.h"

namespace shakedown {

// Whether experiments on its trial could tell more.
bool wants_diagnosis(const pb::Finding& finding);

struct Diagnosis {
  pb::Finding finding;             // With all that the outcomes show.
  std::vector<Experiment> wanted;  // The most useful first. None once all is known.
  // For a cause in software: an experiment that shows the failure, and the best remedy that passed,
  // or else one that aims at the cause and has not been decided.
  std::optional<Experiment> reproduction;
  std::optional<Remedy::Kind> remedy;
};

Diagnosis diagnose(const FailedTrial& trial, const Outcomes& outcomes);

// "passes", "fails", or how else it ended.
std::string describe(const Outcome& outcome);

}  // namespace shakedown
