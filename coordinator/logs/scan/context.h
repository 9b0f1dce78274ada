// Reads the lines that are no errors, but bear on one: where ranks run, clues to a cause, and signs
// that the program got over an error.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/logs/scan/marks.h"
#include "coordinator/logs/scan/scanner.h"

namespace shakedown::logs {

// For a PatternSet.
const std::vector<std::string>& context_patterns();

// Writes to the scan, which must outlive it.
class ContextReader {
 public:
  explicit ContextReader(Scan& scan);

  void begin_file();

  // Whether the text of these matches can still tell something.
  bool wants(const Matches& matches) const;

  void read(const Matches& matches, std::string_view line, std::string_view before);

  // From this line of it on, one that matches its rule's `over_at` marks the match as got over.
  void watch(std::size_t log_match, std::string_view line);
  void give_up(const Rule& rule) { watched_.erase(&rule); }

 private:
  struct Share {
    std::uint64_t in_all = 0;
    std::uint64_t in_file = 0;
  };

  bool wants(std::size_t pattern) const;
  void get_over(const Rule& rule, std::string_view line);

  Scan& scan_;
  std::vector<Share> shares_;
  // For each rule: its matches, with the figure that was bad last.
  std::map<const Rule*, std::map<std::size_t, std::string>> watched_;
};

}  // namespace shakedown::logs
