#include "worker/agent/job/stack_dump.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <csignal>

#include "base/text.h"

namespace shakedown {

pb::Stack parse_stack_dump(const std::string& text, const pb::RankIdentity& rank) {
  static const RE2 kFrame(R"re(  File "(.*)", line (\d+) in (.*))re");
  pb::Stack stack;
  for (const std::string& line : split_on('\n', to_utf8(text))) {
    if (line.ends_with("(most recent call first):")) stack.Clear();
    std::string file;
    std::string number;
    std::string function;
    if (!RE2::FullMatch(line, kFrame, &file, &number, &function) ||
        file.find("/shakedown_watch/") != std::string::npos)
      continue;
    stack.add_frames(fmt::format("{}:{} in {}", file, number, function));
    const bool is_a_librarys = file.find("-packages/") != std::string::npos ||
                               std::ranges::any_of(rank.library_folders(), [&](const auto& one) {
                                 return file.starts_with(one);
                               });
    if (stack.line().empty() && !is_a_librarys) stack.set_line(fmt::format("{}:{}", file, number));
  }
  std::reverse(stack.mutable_frames()->begin(), stack.mutable_frames()->end());
  return stack;
}

int signal_in_dump(const std::string& text) {
  for (const auto& [words, number] : {std::pair{"Segmentation fault", SIGSEGV},
                                      {"Aborted", SIGABRT},
                                      {"Bus error", SIGBUS},
                                      {"Illegal instruction", SIGILL},
                                      {"Floating", SIGFPE}}) {
    if (text.find(std::string("Fatal Python error: ") + words) != std::string::npos) return number;
  }
  return 0;
}

}  // namespace shakedown
