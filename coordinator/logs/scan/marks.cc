#include "coordinator/logs/scan/marks.h"

#include <algorithm>
#include <string>
#include <utility>

#include "coordinator/diagnosis/catalogue/pattern_set.h"
#include "coordinator/logs/scan/bandwidth_table.h"
#include "coordinator/logs/scan/context.h"
#include "coordinator/logs/scan/tables.h"

namespace shakedown::logs {
namespace {

std::string pattern_of(Mark mark) {
  switch (mark) {
    case kAlarm:
      return R"((?-i:[a-zA-Z](?:Error|Exception): +[^\d\s]|NVRM: Xid \(|[\d\]] NCCL WARN)"
             R"(|Traceback \(most|^# \w[\w ]+: [\d.e+]+ FAILED|values : \d+ FAILED)"
             R"(|nccl[A-Z]\w+: [A-Z]|NCCL error in: \S+:\d|INFO: task \S+ blocked for more))";
    case kAside:
      return R"((?-i:\| *e?grep |^\W*[A-Z][A-Z_\d]+=(?:\S*\s*$|["'])|^ *(?:#|//) )"
             R"(|^ *\w+ = [\[("']|(?:^|[+$]) *(?:echo|e?grep) |\bexport [A-Z_]+=|\bPASSED\b)"
             R"(|(?:^|[\]:>|\d]) *(?:raise [\w.]+(?:\(|\s*$)|except[ :]|case \w+:|return \w+;)"
             R"(|#define |assert |(?:f?printf?|logg(?:er|ing)\.\w+|warnings\.warn)\()))"
             R"(|(?:^|[\]:>|\d]) *(?-i:(?:el)?if) .*[:{)]\s*$)";
    case kNcclInfo: return "(?:NCCL|NVSHMEM) INFO";
    case kDenial:
      return R"((?:\b(?:no|zero|without|not)|(?:^|[,:;(]|with|found) ?0) (?:\w+ )?(?:\w+ )?)"
             R"((?:error|fail|fault)[a-z]*\b)"
             R"(|(?:errors?|failures?|failed|faults?)\W+(?:0|none|no|false)\b|non-?fatal)";
    case kLowLevel:
      return R"(warning\b|\blog.level error|(?-i:\b(?:INFO|DEBUG)\b|\[W\d* |\b[IW]\d{4} |: [IW] ))";
    case kGrave:
      return R"(fatal error|unrecoverable|can(?:'t|not) recover|kernel panic|segmentation fault)"
             R"(|^\W*(?:failed|unable) to |\bkilling (?:all|sub|proc|worker))"
             R"(|INFO \S+:\d+ -> [124-6]\b|core dumped|terminated (?:abnormally|unexpectedly))";
    case kRecovered:
      return R"(retrying|will retry|trying again|fall(?:ing)? back to|\brecovered\b)"
             R"(|(?:skipping|reducing|halving) (?:this |the )?batch)";
    case kProse:
      return R"((?-i:\bI(?:'m|'ve| [a-z]+ )|\b[Mm]y [a-z])|\bwe (?:get|got|had|saw|see|thought)\b)"
             R"(|\b(?:anyone|thanks|yesterday|last (?:week|time)|maybe)\b|[a-z]\?\s*$)";
    case kProgress:
      return std::string(kStepPattern) +
             R"(|(?-i:\bOK\b)|\b(?:passed|done|finished|completed?|success\w*|saved)\b)";
    case kWrappedCell: return kWrappedCellPattern;
    case kFirstRank: return kFirstRankPattern;
    default: return kCsvHeaderPattern;
  }
}

// The rules that hold anywhere in a log, the marks before `end`, and the patterns of the context.
std::vector<std::string> patterns_up_to(Mark end) {
  constexpr const char* kNothing = R"([^\x00-\xff])";
  std::vector<std::string> all;
  for (const Rule& rule : rules()) all.push_back(rule.is(kLastWords) ? kNothing : rule.pattern);
  for (int mark = 0; mark < kMarks; ++mark)
    all.push_back(mark < end ? pattern_of(static_cast<Mark>(mark)) : kNothing);
  all.insert(all.end(), context_patterns().begin(), context_patterns().end());
  return all;
}

}  // namespace

void Matches::find_in(std::string_view line) {
  static const PatternSet kSet(patterns_up_to(kMarks));
  kSet.match(line, found_);
}

void Matches::find_in_block(std::string_view block) {
  static const PatternSet kSet(patterns_up_to(kAlarm));
  kSet.match(block, found_);
}

std::span<const int> Matches::of_the_context() const {
  return {std::ranges::lower_bound(found_, static_cast<int>(first_of_the_context())), found_.end()};
}

const Rule* Matches::first_rule() const {
  return !found_.empty() && std::cmp_less(found_.front(), rules().size()) ? &rules()[found_.front()]
                                                                          : nullptr;
}

bool Matches::has(Mark mark) const {
  return std::ranges::binary_search(found_, static_cast<int>(rules().size() + mark));
}

bool Matches::excuse(const Rule& rule) const {
  if (rule.tier == Tier::harmless) return true;
  if (has(kAlarm)) return false;
  if (has(kAside)) return true;
  if (rule.tier == Tier::unread || rule.tier == Tier::guess)
    return has(kDenial) || has(kRecovered) || ((has(kLowLevel) || has(kNcclInfo)) && !has(kGrave));
  // Another process's error can land in the middle of NCCL's line.
  return has(kNcclInfo) && rule.library != "framework" && !rule.is(kSticky);
}

}  // namespace shakedown::logs
