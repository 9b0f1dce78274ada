#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

// Finds which of many patterns a text holds, in one pass over it. Safe to share between threads.
//
// The patterns are RE2's, on bytes and in any case. But `.*` must stand outside all groups, and its
// two sides match in either order: an automaton that remembered every gap which a text has opened
// would need a state for each combination of them, and crawl.
class PatternSet {
 public:
  // Throws std::logic_error.
  explicit PatternSet(const std::vector<std::string>& patterns);
  PatternSet(const PatternSet&) = delete;
  PatternSet& operator=(const PatternSet&) = delete;
  ~PatternSet();

  // Sets `found` to their places in the list, rising.
  void match(std::string_view text, std::vector<int>& found) const;

 private:
  struct Automaton;
  struct Alternative {
    int pattern;
    std::vector<int> other_parts;
  };

  std::unique_ptr<Automaton> parts_;
  std::vector<std::vector<Alternative>> by_last_part_;
};

}  // namespace shakedown
