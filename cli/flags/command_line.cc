#include "cli/flags/command_line.h"

#include <cstdio>

#include "base/exit_code.h"
#include "base/scalars.h"

namespace shakedown {

std::vector<std::string> Arguments::texts(const std::string& flag) const {
  return all(flag, [](const std::string& text) { return text; });
}

bool Arguments::is_on(const std::string& flag) const {
  return one(flag, parse_bool).value_or(false);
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
  } catch (const InputError& error) {
    std::fprintf(stderr, "shakedown: %s\n", error.what());
    return kExitBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shakedown: %s\n", error.what());
    return kExitInconclusive;
  }
}

}  // namespace shakedown
