// What a line can be: an error by one of the rules, and what it can be besides.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown::logs {

// They follow the rules in a set of patterns. Those from kAlarm on matter only beside an error.
enum Mark {
  kWrappedCell,
  kCsvHeader,
  kFirstRank,
  kAlarm,  // Surely a report of an error, whatever else the line looks like.
  kAside,  // Source code, a command or a setting.
  kNcclInfo,
  kDenial,
  kLowLevel,   // Below that of errors.
  kGrave,      // Words that no level, and no word of success, makes harmless.
  kRecovered,  // The program goes on.
  kProse,
  kProgress,  // The job works, or has ended well.
  kMarks
};

// The patterns that a text holds, by their numbers: first the rules, then the marks, and then
// context_patterns().
class Matches {
 public:
  static std::size_t first_of_the_context() { return rules().size() + kMarks; }

  void find_in(std::string_view line);
  // Without the marks that matter only beside an error.
  void find_in_block(std::string_view block);

  const std::vector<int>& all() const { return found_; }
  std::span<const int> of_the_context() const;
  const Rule* first_rule() const;  // Or null.
  bool has(Mark mark) const;

  // Whether the line only mentions that rule's error.
  bool excuse(const Rule& rule) const;

 private:
  std::vector<int> found_;
};

}  // namespace shakedown::logs
