#include "coordinator/diagnosis/catalogue/rules.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "base/ranges.h"
#include "coordinator/diagnosis/catalogue/pattern_set.h"

namespace shakedown {
namespace {

// One library's rules. They are compiled apart, so that a run which is ending waits for few.
struct LibraryRules {
  std::vector<const Rule*> rules;
  std::optional<PatternSet> set;
};

const LibraryRules& rules_of(const std::string& library) {
  static const LibraryRules kNone;
  static std::mutex mutex;
  static std::map<std::string, LibraryRules> by_library;
  const std::lock_guard lock(mutex);
  if (const auto known = by_library.find(library); known != by_library.end()) return known->second;
  if (!contains(rules(), library, &Rule::library)) return kNone;
  LibraryRules& compiled = by_library[library];
  std::vector<std::string> patterns;
  for (const Rule& rule : rules()) {
    if (rule.library != library) continue;
    compiled.rules.push_back(&rule);
    patterns.push_back(rule.pattern);
  }
  compiled.set.emplace(patterns);
  return compiled;
}

}  // namespace

std::vector<Rule> join_rules(std::initializer_list<std::vector<Rule>> parts) {
  std::vector<Rule> all;
  for (const std::vector<Rule>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

const std::vector<Rule>& rules() {
  static const std::vector<Rule> kTable = [] {
    std::vector<Rule> table =
        join_rules({cuda_rules(), framework_rules(), hardware_rules(), test_tool_rules(),
                    job_rules(), network_rules(), fallback_rules()});
    std::ranges::stable_sort(table, {}, &Rule::tier);
    return table;
  }();
  return kTable;
}

const Rule* find_rule(std::string_view library, std::string_view text) {
  const LibraryRules& compiled = rules_of(std::string(library));
  std::vector<int> found;
  if (compiled.set) compiled.set->match(text, found);
  return found.empty() ? nullptr : compiled.rules[found.front()];
}

}  // namespace shakedown
