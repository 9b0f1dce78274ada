#include "coordinator/logs/scan/context.h"

#include <algorithm>
#include <set>

namespace shakedown::logs {
namespace {

// A pattern is followed for this many lines, and after that for a few in each file.
constexpr std::uint64_t kMostContextLines = 40'000;
constexpr std::uint64_t kFewContextLines = 64;

// The patterns are those of placement, then the clues, and then one for each of these.
const std::vector<const Rule*>& rules_that_pass() {
  static const std::vector<const Rule*> kRules = [] {
    std::vector<const Rule*> found;
    for (const Rule& rule : rules()) {
      if (!rule.over_at.empty()) found.push_back(&rule);
    }
    return found;
  }();
  return kRules;
}

std::size_t first_clue() { return placement_patterns().size(); }
std::size_t first_rule() { return first_clue() + clues_anywhere().patterns.size(); }

}  // namespace

const std::vector<std::string>& context_patterns() {
  static const std::vector<std::string> kPatterns = [] {
    std::vector<std::string> all = placement_patterns();
    all.insert(all.end(), clues_anywhere().patterns.begin(), clues_anywhere().patterns.end());
    for (const Rule* rule : rules_that_pass()) all.push_back(rule->over_at);
    return all;
  }();
  return kPatterns;
}

ContextReader::ContextReader(Scan& scan) : scan_(scan), shares_(context_patterns().size()) {}

void ContextReader::begin_file() {
  watched_.clear();
  for (Share& share : shares_) share.in_file = 0;
}

bool ContextReader::wants(std::size_t pattern) const {
  if (shares_[pattern].in_all >= kMostContextLines && shares_[pattern].in_file >= kFewContextLines)
    return false;
  if (pattern >= first_rule()) return watched_.contains(rules_that_pass()[pattern - first_rule()]);
  return pattern < first_clue() ||
         !scan_.clues.contains(clues_anywhere().names[pattern - first_clue()]);
}

bool ContextReader::wants(const Matches& matches) const {
  return std::ranges::any_of(matches.of_the_context(), [&](int number) {
    return wants(number - Matches::first_of_the_context());
  });
}

void ContextReader::read(const Matches& matches, std::string_view line, std::string_view before) {
  for (const int number : matches.of_the_context()) {
    const std::size_t pattern = number - Matches::first_of_the_context();
    if (!wants(pattern)) continue;
    ++shares_[pattern].in_all;
    ++shares_[pattern].in_file;
    if (pattern < first_clue()) {
      scan_.placement.read(pattern, line, before);
    } else if (pattern < first_rule()) {
      add_clue(clues_anywhere(), pattern - first_clue(), line, scan_.clues);
    } else {
      get_over(*rules_that_pass()[pattern - first_rule()], line);
    }
  }
}

void ContextReader::watch(std::size_t log_match, std::string_view line) {
  LogMatch& one = scan_.log_matches[log_match];
  one.got_over = false;
  const Pattern& pattern = in_any_case(one.rule->pattern);
  watched_[one.rule][log_match] = pattern.group(pattern.match(line), "figure");
}

// One rank's good line says nothing of another rank.
void ContextReader::get_over(const Rule& rule, std::string_view line) {
  const Origin speaker = read_prefix(line);
  const Pattern& pattern = in_any_case(rule.over_at);
  std::set<std::string_view> figures = {""};
  for (const Pattern::Groups& groups : pattern.match_all(line))
    figures.insert(pattern.group(groups, "figure"));
  std::erase_if(watched_[&rule], [&](const auto& watched) {
    LogMatch& one = scan_.log_matches[watched.first];
    one.got_over = figures.contains(watched.second) && may_share_process(one.origin, speaker);
    return one.got_over;
  });
  if (watched_[&rule].empty()) watched_.erase(&rule);
}

}  // namespace shakedown::logs
