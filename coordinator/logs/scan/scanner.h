// Finds the errors in logs, in bounded memory and in about one pass over the text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "coordinator/logs/scan/log_match.h"
#include "coordinator/logs/scan/placement.h"

namespace shakedown::logs {

// A log, or a part of one, that could not be read.
struct Gap {
  std::string_view file;
  std::string reason;
};

struct Scan {
  std::vector<LogMatch> log_matches;
  Placement placement;
  Clues clues;  // That may stand anywhere in the logs.
  std::vector<Gap> gaps;
  std::uint64_t lines = 0;
  // An error came so often that its later lines were passed over, or their origins not kept.
  bool flooded = false;
};

// The result borrows `paths`, in which "-" is standard input. Throws InputError.
Scan scan_logs(std::span<const std::string> paths);

}  // namespace shakedown::logs
