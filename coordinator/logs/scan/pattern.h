// One regular expression, for taking a line apart.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace shakedown::logs {

using Number = std::optional<std::uint32_t>;
using Numbers = std::vector<std::uint32_t>;

// Of a host or another name that is taken from a log.
inline constexpr std::size_t kLongestName = 64;

class Pattern {
 public:
  using Groups = std::vector<std::string_view>;

  explicit Pattern(const std::string& pattern);

  // The whole match and then each group, or nothing.
  Groups match(std::string_view text) const;

  // The first group that took part in the match.
  std::string_view find(std::string_view text) const;

  // The first of those whose name begins with `name` that took part.
  std::string_view group(const Groups& groups, const char* name) const;

  // The groups of each match in turn.
  std::vector<Groups> match_all(std::string_view text) const;

 private:
  std::shared_ptr<const re2::RE2> expression_;
};

// A pattern of a PatternSet, compiled at its first use. The string must last as long as the
// program.
const Pattern& in_any_case(const std::string& pattern);

Number number(std::string_view digits);

}  // namespace shakedown::logs
