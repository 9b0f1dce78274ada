// What each known error means. A run's errors and the logs of `explain` are read by this one table.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

using F = pb::Finding;

// How near an error is to its cause. Of the rules that match a text, the earliest tier decides.
enum class Tier {
  harmless,  // It only looks like an error.
  hardware,  // The driver's or a monitor's word on a device.
  fault,     // It says what went wrong in its process.
  trace,     // The driver saw a program fail.
  vague,     // A call on the GPU failed, and does not say why.
  death,     // A process was killed.
  link,      // The network failed, unless the other end had died.
  witness,   // A peer did not answer, or left.
  wrapper,   // A collective failed, for a reason that is printed elsewhere.
  guess,     // An unknown message, whose words show its kind.
  ending,    // What follows any failure.
  unread,    // A failure, of which no more is known.
};

enum Trait : unsigned {
  kSticky = 1U << 0,   // Every later CUDA call of the process fails.
  kFollows = 1U << 1,  // A sticky error or a broken GPU raises it too.
  kMinor = 1U << 2,    // A warning.
  kStopsNobody = 1U << 3,
  kBlameless = 1U << 4,   // Whoever reports it need not be at fault.
  kOfTheModel = 1U << 5,  // The program must change, and not the machine.
  kForGood = 1U << 6,     // No reset mends it.
  kCounter = 1U << 7,     // A field of nvidia-smi -q, whose meaning depends on its headings.
  kSummary = 1U << 8,     // It tells that something failed; other lines tell what.
  kException = 1U << 9,   // It ends a Python traceback.
  kHeading = 1U << 10,    // It begins a traceback, and is no error of its own.
  kGone = 1U << 11,       // The GPU has left the bus, and taken its links with it.
  kResult = 1U << 12,     // A row of dcgmi's table. The rows under it may give the reason.
  kLastWords = 1U << 13,  // It counts only at the end of a log in which nothing else failed.
};

struct Rule {
  std::string_view library;  // As in ReplicaError; or "driver", "monitor" or "framework".
  pb::Finding::Kind kind;
  Tier tier;
  std::string meaning;
  // As PatternSet reads it, within a line. The groups `rank`, `host` and `peer` say who is meant,
  // and `culprits` lists ranks that the text itself accuses. A digit after a name lets it stand
  // twice.
  std::string pattern;
  unsigned traits = 0;
  std::string_view topic;   // Of its advice in coordinator/logs/advice/, if not that of its kind.
  std::string_view remedy;  // For a run to give, and for `explain` where there is no topic.
  // Where both patterns have the group `figure`, it must be the same in the two lines.
  std::string over_at;  // A later line that matches this shows that the program got over it.

  bool is(Trait trait) const { return (traits & trait) != 0; }
};

// A line that a job prints as it works.
inline constexpr const char* kStepPattern =
    R"(\bloss\W{1,3}\d|\b(?:step|iter(?:ation)?|epoch)\W{1,2}\d|it/s|s/it|throughput: [1-9])";

// By tier, and then from the particular to the general.
const std::vector<Rule>& rules();

// The first rule of that library that matches, or null.
const Rule* find_rule(std::string_view library, std::string_view text);

// The table's parts.
std::vector<Rule> join_rules(std::initializer_list<std::vector<Rule>> parts);
std::vector<Rule> cuda_rules();
std::vector<Rule> hardware_rules();
std::vector<Rule> test_tool_rules();
std::vector<Rule> network_rules();
std::vector<Rule> framework_rules();
std::vector<Rule> job_rules();
std::vector<Rule> fallback_rules();

}  // namespace shakedown
