#include "coordinator/logs/scan/pattern.h"

#include <re2/re2.h>

#include <array>
#include <charconv>
#include <map>

namespace shakedown::logs {

Pattern::Pattern(const std::string& pattern)
    : expression_(std::make_shared<RE2>(pattern, RE2::Latin1)) {}

Pattern::Groups Pattern::match(std::string_view text) const {
  std::array<re2::StringPiece, 16> pieces;
  const int count = 1 + expression_->NumberOfCapturingGroups();
  if (!expression_->Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED,
                          pieces.data(), count))
    return {};
  Groups groups(count);
  for (int i = 0; i < count; ++i) groups[i] = {pieces[i].data(), pieces[i].size()};
  return groups;
}

std::string_view Pattern::find(std::string_view text) const {
  const Groups groups = match(text);
  for (std::size_t i = 1; i < groups.size(); ++i) {
    if (!groups[i].empty()) return groups[i].substr(0, kLongestName);
  }
  return {};
}

std::string_view Pattern::group(const Groups& groups, const char* name) const {
  for (const auto& [index, its_name] : expression_->CapturingGroupNames()) {
    if (!groups.empty() && its_name.starts_with(name) && !groups[index].empty())
      return groups[index];
  }
  return {};
}

std::vector<Pattern::Groups> Pattern::match_all(std::string_view text) const {
  std::vector<Groups> all;
  for (Groups groups = match(text); !groups.empty(); groups = match(text)) {
    text.remove_prefix(groups[0].data() + groups[0].size() - text.data());
    all.push_back(std::move(groups));
  }
  return all;
}

const Pattern& in_any_case(const std::string& pattern) {
  static std::map<const std::string*, Pattern> compiled;
  const auto known = compiled.find(&pattern);
  if (known != compiled.end()) return known->second;
  return compiled.try_emplace(&pattern, "(?i)" + pattern).first->second;
}

Number number(std::string_view digits) {
  std::uint32_t value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return result.ec == std::errc() ? Number(value) : std::nullopt;
}

}  // namespace shakedown::logs
