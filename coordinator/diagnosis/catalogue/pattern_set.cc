#include "coordinator/diagnosis/catalogue/pattern_set.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/ranges.h"

namespace shakedown {
namespace {

using Parts = std::vector<std::string>;

// A pattern's alternatives, each cut at its gaps.
std::vector<Parts> split(const std::string& pattern) {
  std::vector<Parts> alternatives(1, Parts(1));
  int depth = 0;
  bool in_class = false;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char letter = pattern[at];
    std::string& part = alternatives.back().back();
    if (letter == '\\') {
      part += pattern.substr(at++, 2);
    } else if (!in_class && pattern.compare(at, 2, ".*") == 0) {
      if (depth > 0) throw std::logic_error("a gap within a group: " + pattern);
      alternatives.back().emplace_back();
      ++at;
    } else if (!in_class && depth == 0 && letter == '|') {
      alternatives.emplace_back(1);
    } else {
      part += letter;
      if (!in_class) depth += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
      in_class = in_class ? letter != ']' : letter == '[';
    }
  }
  return alternatives;
}

RE2::Options options() {
  RE2::Options options(RE2::Latin1);
  options.set_case_sensitive(false);
  options.set_max_mem(24 << 20);
  return options;
}

}  // namespace

struct PatternSet::Automaton {
  RE2::Set set{options(), RE2::UNANCHORED};
};

PatternSet::PatternSet(const std::vector<std::string>& patterns)
    : parts_(std::make_unique<Automaton>()) {
  std::map<std::string, int> numbers;
  const auto add = [&](const std::string& part) {
    const auto [entry, fresh] = numbers.try_emplace(part, static_cast<int>(numbers.size()));
    if (std::string error; fresh && parts_->set.Add("(?m)" + part, &error) < 0)
      throw std::logic_error(error);
    by_last_part_.resize(numbers.size());
    return entry->second;
  };
  for (std::size_t pattern = 0; pattern < patterns.size(); ++pattern) {
    for (const Parts& alternative : split(patterns[pattern])) {
      const std::vector<int> parts = mapped(alternative, add);
      by_last_part_[parts.back()].push_back(
          {static_cast<int>(pattern), {parts.begin(), parts.end() - 1}});
    }
  }
  if (!parts_->set.Compile()) throw std::logic_error("the patterns do not compile");
}

PatternSet::~PatternSet() = default;

void PatternSet::match(std::string_view text, std::vector<int>& found) const {
  thread_local std::vector<int> parts;
  RE2::Set::ErrorInfo error{};
  if (!parts_->set.Match({text.data(), text.size()}, &parts, &error) &&
      error.kind != RE2::Set::kNoError)
    throw std::runtime_error("the patterns could not be matched");
  const auto is_there = [](int part) { return std::ranges::find(parts, part) != parts.end(); };
  found.clear();
  for (const int last : parts) {
    for (const Alternative& alternative : by_last_part_[last]) {
      if (std::ranges::all_of(alternative.other_parts, is_there))
        found.push_back(alternative.pattern);
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
}

}  // namespace shakedown
