// Which errors are roots, and which only echo one.
#pragma once

#include <cstddef>
#include <vector>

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

}  // namespace shakedown::logs
