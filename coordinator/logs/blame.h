#pragma once

#include "coordinator/logs/explanation.h"
#include "coordinator/logs/roots.h"

namespace shakedown::logs {

// Of the root, or else of the same process's next error.
Traceback traceback_of(const ErrorChain& chain);

// Sets the culprits, suspects, witnesses, hosts and devices, and says how far they can be trusted.
// Returns the clues that lie in who was struck.
Clues assign_blame(const ErrorChain& chain, const Scan& scan, LogFinding& result);

}  // namespace shakedown::logs
