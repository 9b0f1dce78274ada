// Which errors are roots, which only echo one, and who is at fault.
#pragma once

#include <cstddef>
#include <vector>

#include "coordinator/logs/explanation.h"
#include "coordinator/logs/scan/log_match.h"
#include "coordinator/logs/scan/placement.h"

namespace shakedown::logs {

struct ErrorChain {
  LogMatch* root = nullptr;
  std::vector<const LogMatch*> others;  // Nearest to the cause first.
};

struct ErrorChains {
  std::vector<ErrorChain>
      found;  // The gravest first. A root may be an exception that no rule reads.
  std::vector<const LogMatch*> unread;
  std::size_t left_out = 0;  // Matches that are roots beyond the most that are kept.
};

// Also gives each match its rank and its host, where other lines tell them. Borrows them.
ErrorChains find_roots(std::vector<LogMatch>& log_matches, const Placement& placement);

// Of the root, or else of the same process's next error.
Traceback traceback_of(const ErrorChain& chain);

// Sets the culprits, suspects, witnesses, hosts and devices, and says how far they can be trusted.
// Returns the clues that lie in who was struck.
Clues assign_blame(const ErrorChain& chain, const Scan& scan, LogFinding& result);

}  // namespace shakedown::logs
