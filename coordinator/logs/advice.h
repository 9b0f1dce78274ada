// What causes an error, what to do, and what would settle it. The texts are in advice/*.yaml.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/logs/scan/clues.h"

namespace shakedown::logs {

// A command of Shakedown's, and how to read its result.
struct NextStep {
  std::string command;
  std::string outcome;
};

struct LikelyCause {
  pb::Finding::Cause cause;
  std::string text;
  std::string action;
  std::string evidence;  // Empty if the log has none beyond the error itself.

  // Any of these puts it before the causes that have no evidence. "a+b" needs both.
  std::vector<std::string> clues;
  bool needs_clue = false;
  // These three hold if it comes first.
  bool decides = false;
  std::optional<pb::Finding::Kind> kind;
  std::optional<NextStep> next;
};

struct Advice {
  pb::Finding::Kind kind = pb::Finding::UNCLASSIFIED;
  pb::Finding::Cause cause = pb::Finding::UNKNOWN;  // Where the error alone does not decide.
  pb::Finding::Disposition disposition = pb::Finding::RETEST;
  std::vector<LikelyCause> causes;  // The likeliest first.
  NextStep next;
  std::string in_the_job;    // How the user's own job can show more.
  bool needs_model = false;  // Only the user's own model can settle it in full.
};

// By a rule's `topic`, or by the name of a kind.
const std::map<std::string, Advice, std::less<>>& advice_topics();

std::string topic_of(const Rule& rule);

// For an error of that rule, with its causes in the order that the clues give them.
Advice advise(const Rule& rule, const Clues& clues);

}  // namespace shakedown::logs
