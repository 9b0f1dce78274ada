#include <algorithm>

#include "base/text.h"
#include "cli/about/about.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

struct Candidates {
  std::vector<std::string> words;
  bool files = false;
};

// A value's name in the help is its choices if it is in lower case, as in "auto|cuda|cpu".
Candidates values_of(const Flag& flag) {
  Candidates values;
  for (const std::string& choice : split_on('|', flag.value)) {
    if (std::islower(static_cast<unsigned char>(choice.front())) != 0)
      values.words.push_back(choice);
    values.files = values.files || choice == "FILE" || choice == "DIR" || choice == "PYTHON";
  }
  return values;
}

Candidates after(const Command& command, const std::string& previous, const std::string& typed) {
  for (const Flag& flag : command.flags) {
    if (previous == "--" + flag.name && !flag.value.empty()) return values_of(flag);
  }
  Candidates found;
  if (typed.starts_with('-') || command.operand.empty()) {
    found.words = {"--help"};
    for (const Flag& flag : command.flags) found.words.push_back("--" + flag.name);
  } else if (command.operand != "RUN") {
    found.files = true;
    for (const auto& [name, yaml] : library()) found.words.push_back(name);
  }
  return found;
}

}  // namespace

std::string complete(std::span<char*> words, const std::vector<Command>& commands) {
  const std::string typed = words.empty() ? "" : words.back();
  Candidates found;
  if (words.size() < 2) {
    if (typed.starts_with('-')) found.words = {"--help", "--version"};
    for (const Command& command : commands) found.words.push_back(command.name);
  } else if (const auto command = std::ranges::find(commands, words.front(), &Command::name);
             command != commands.end()) {
    found = after(*command, words[words.size() - 2], typed);
  }
  std::string text = found.files ? "files\n" : "words\n";
  for (const std::string& word : found.words) {
    if (word.starts_with(typed)) text += word + "\n";
  }
  return text;
}

}  // namespace shakedown
