#pragma once

#include "coordinator/experiments/laboratory.h"

namespace shakedown {

struct Investigators {
  Fleet& fleet;
  Laboratory& laboratory;
  Ledger& ledger;
  RunObserver& observer;
};

// Runs the experiments that diagnosis/causes.h asks for, and then shrinks the workload, all within
// `budget`, from which it takes the time that it has used. `finding` is in the ledger, and is kept
// up to date there. `spare` are replicas outside `failed` that have passed the workload. Returns
// the finding as it leaves it.
pb::Finding investigate(const Investigators& with, const pb::Finding& finding,
                        const Trials::Ended& failed, const Members& spare, Fleet::Time& budget);

}  // namespace shakedown
