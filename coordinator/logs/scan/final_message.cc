#include "coordinator/logs/scan/final_message.h"

#include <utility>

#include "coordinator/logs/scan/log_match.h"
#include "coordinator/logs/scan/marks.h"

namespace shakedown::logs {
namespace {

constexpr int kLastLines = 30;
constexpr std::size_t kLongestLastLine = 1200;

// "Waiting for the copy to complete" tells of no success.
bool tells_of_progress(std::string_view line, const Matches& matches) {
  static const Pattern kNotYet(R"((?i)(?:\bto|\bnot|\bnever|n't) (?:be |been |yet )?)"
                               R"((?:complete|finished|done|saved|success))");
  return matches.has(kProgress) && kNotYet.match(line).empty();
}

// What "may cause a hang" has not hung.
std::string_view without_risks(std::string_view line) {
  static const Pattern kRisk(
      R"((?i)\b(?:can|may|might|could) (?:\w+ly )?(?:cause|lead to|result in))");
  const Pattern::Groups risk = kRisk.match(line);
  return risk.empty() ? line : line.substr(0, risk[0].data() - line.data());
}

bool may_tell_of_a_failure(const Rule& rule, std::string_view line, const Matches& matches) {
  // The kernel's log and the monitors' tables have rules of their own, and any end.
  static const Pattern kOfTheHost(R"(^(?:    |\t|\|)|^\[ *\+?[\d.]+\] |^\[\w{3} \w{3} [\d :]+\] )"
                                  R"(|(?:^|:\d\d\S* \S+ )kernel: )");
  return !matches.excuse(rule) && !matches.has(kProse) &&
         (matches.has(kGrave) || !tells_of_progress(line, matches)) &&
         kOfTheHost.match(line).empty();
}

// A terminal may have broken an error's line so that neither part looks like one.
std::optional<FinalMessage> read_joined(std::string_view line, std::string_view next) {
  constexpr std::size_t kNarrowest = 60;
  if (line.size() < kNarrowest) return std::nullopt;
  Matches matches;
  for (const char* glue : {"", " "}) {
    const std::string whole = std::string(line).append(glue).append(next);
    matches.find_in(whole);
    const Rule* rule = matches.first_rule();
    if (rule != nullptr && rule->tier < Tier::guess && !rule->is(kMinor) && !rule->is(kCounter) &&
        rule->over_at.empty() && !matches.excuse(*rule) && !matches.has(kRecovered))
      return FinalMessage{rule, line, whole};
  }
  return std::nullopt;
}

}  // namespace

std::optional<FinalMessage> find_final_message(std::string_view text) {
  Matches matches;
  bool is_last = true;
  std::string_view next;  // The line after, if no rule matches that.
  std::uint64_t lines_after = 0;
  for (int i = 0; i < kLastLines && !text.empty(); ++i) {
    std::string_view line = pop_line(text);
    if (i > 0 && !line.ends_with('\r')) ++lines_after;
    line = line.substr(0, kLongestLastLine);
    if (line.find_first_not_of("-=#* \t\r") == std::string_view::npos) continue;
    matches.find_in(line);
    for (const Rule& rule : rules()) {
      if (matches.first_rule() == nullptr && rule.is(kLastWords) &&
          !in_any_case(rule.pattern).match(without_risks(line)).empty() &&
          (rule.kind == pb::Finding::HANG ? is_last : may_tell_of_a_failure(rule, line, matches)))
        return FinalMessage{&rule, line, std::string(line), lines_after};
    }
    if (tells_of_progress(line, matches)) break;
    if (matches.first_rule() != nullptr) {
      next = {};
    } else if (std::optional<FinalMessage> joined = read_joined(line, std::exchange(next, line))) {
      joined->lines_after = lines_after;
      return joined;
    }
    is_last = false;
  }
  return std::nullopt;
}

}  // namespace shakedown::logs
