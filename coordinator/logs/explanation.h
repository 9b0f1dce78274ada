// From the errors of logs to findings: who is at fault, why, and what would settle it.
#pragma once

#include <string>
#include <vector>

#include "coordinator/logs/advice.h"
#include "coordinator/logs/scan/scanner.h"

namespace shakedown::logs {

// The lines of one rule in one file, by the first of them.
struct Excerpt {
  std::string file;
  std::uint64_t line = 0;
  std::string text;
  std::string meaning;
  std::uint64_t count = 0;
  std::uint64_t last_line = 0;
  Numbers ranks;
};

struct LogFinding {
  pb::Finding finding;  // Its replicas are ranks, or DataParallel's replicas.
  Excerpt root;
  std::vector<Excerpt> echoes;
  std::vector<std::string> devices;
  Numbers reported_by;  // Witnesses, in the order in which they spoke.
  std::string who;      // As a sentence.
  std::string frame;
  std::vector<LikelyCause> causes;
  std::vector<std::string> caveats;
  // No command holds text of the log.
  NextStep next;
  std::string in_the_job;
  std::vector<std::string> model_commands;
};

struct Explanation {
  std::vector<LogFinding> findings;  // The root error first.
  std::vector<Excerpt> unread;       // Line 0 stands for a whole file.
  std::vector<std::string> notes;
  std::size_t files = 0;
  std::uint64_t lines = 0;

  pb::Verdict verdict() const;
};

// "-" is standard input. Throws InputError.
Explanation explain_logs(std::span<const std::string> paths);

std::string to_text(const Explanation& explanation);
std::string to_json(const Explanation& explanation);

}  // namespace shakedown::logs
