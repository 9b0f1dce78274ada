#pragma once

#include "coordinator/experiments/experiment_runner.h"

namespace shakedown {

// Runs the experiments that diagnosis/causes.h asks for, and then shrinks the workload, all within
// `budget`, from which it takes the time that it has used. `finding` is in the report builder, and
// is kept up to date there. `spare` are replicas outside `failed` that have passed the workload.
// Returns the finding as it leaves it.
pb::Finding investigate(const ExperimentTools& with, const pb::Finding& finding,
                        const TrialRunner::Ended& failed, const Members& spare,
                        Milliseconds& budget);

}  // namespace shakedown
