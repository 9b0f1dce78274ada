// A clue is a fact of a log that makes one cause of an error likelier than another.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown::logs {

// From the name of each clue that holds to its evidence, as a clause.
using Clues = std::map<std::string, std::string, std::less<>>;

// The clues of advice/clues.yaml that a pattern finds.
struct CluePatterns {
  std::vector<std::string> names;
  std::vector<std::string> patterns;
};
const CluePatterns& clues_anywhere();
const CluePatterns& clues_nearby();

// `line` matches that pattern of `table`.
void add_clue(const CluePatterns& table, std::size_t pattern, std::string_view line, Clues& clues);

// Those in an error's line and in the lines around it.
Clues read_clues_nearby(std::string_view before, std::string_view line, std::string_view after);

// The one clue of that file that gives a note, and no cause.
inline constexpr const char* kBandwidthTable = "bandwidth-table";

// The clues that the program works out.
inline constexpr const char* kDataParallel = "data-parallel";
inline constexpr const char* kSeveralRanks = "several-ranks";
inline constexpr const char* kSeveralHosts = "several-hosts";
inline constexpr const char* kOneGpu = "one-gpu";
inline constexpr const char* kOnePeer = "one-peer";
inline constexpr const char* kAbsentRank = "absent-rank";
inline constexpr const char* kOtherCollective = "other-collective";
inline constexpr const char* kMemoryHeld = "memory-held";
inline constexpr const char* kMemoryFragmented = "memory-fragmented";
inline constexpr const char* kHugeRequest = "huge-request";

}  // namespace shakedown::logs
