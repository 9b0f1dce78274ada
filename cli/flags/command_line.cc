#include "cli/flags/command_line.h"

#include <cstdio>

#include "base/scalars.h"

namespace shakedown {

void Arguments::each(const std::string& flag,
                     const std::function<void(const std::string&)>& take) const {
  const Given& given = find(flag);
  for (const std::string& value : given.values) with_place(given.origin, [&] { take(value); });
}

bool Arguments::is_on(const std::string& flag) const {
  return one(flag, parse_bool).value_or(false);
}

const Arguments::Given& Arguments::find(const std::string& flag) const {
  const auto found = declared.find(flag);
  if (found == declared.end())
    throw std::logic_error("internal error: this command does not declare --" + flag);
  return found->second;
}

std::string non_empty(const std::string& text) {
  if (text.empty()) throw InputError("needs a value");
  return text;
}

std::function<std::uint64_t(const std::string&)> whole(std::uint64_t least, std::uint64_t most) {
  return [=](const std::string& text) { return parse_whole(text, least, most); };
}

std::vector<Flag> joined(std::initializer_list<std::vector<Flag>> lists) {
  std::vector<Flag> all;
  for (const std::vector<Flag>& flags : lists) all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

int print_any_error(const std::function<int()>& run) {
  try {
    return run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shakedown: %s\n", error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitInconclusive;
  }
}

}  // namespace shakedown
