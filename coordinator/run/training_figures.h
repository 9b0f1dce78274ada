#pragma once

#include "coordinator/trial/trial_runner.h"

namespace shakedown {

// Adds to a model's result what a buyer of the cluster compares: tokens a second, the share of the
// peak rate, the time that communication was exposed, and the memory. `trials` have completed side
// by side, and the figures are those of the slowest.
void add_training_figures(pb::WorkloadResult& result, const std::vector<TrialRunner::Ended>& trials,
                          std::optional<double> scaling_percent, const Topology& topology);

}  // namespace shakedown
