// How much of one host's speed a sharded model keeps when it spans all hosts.
#pragma once

#include <optional>

#include "coordinator/experiments/experiment_runner.h"

namespace shakedown {

// Of a workload's time, for the trial on all hosts.
inline constexpr double kShareOfAllHosts = 0.65;

bool measures_scaling(const pb::Workload& workload, const Graph& graph, const Members& members);

// Runs a trial that has completed again, on each host by itself. Returns a replica's speed in that
// trial as a percentage of the median host's. What it finds besides goes into the report builder.
std::optional<double> measure_scaling(const ExperimentTools& with, const TrialRunner::Ended& whole);

}  // namespace shakedown
