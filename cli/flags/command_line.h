// How a subcommand declares its flags and reads them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/errors.h"

namespace shakedown {

struct Flag {
  std::string name;   // Without dashes. SHAKEDOWN_NAME in the environment supplies it too.
  std::string value;  // What the help calls its value; empty for a switch.
  std::string help;
  bool repeats = false;  // In the environment, semicolons separate the values.
};

// Looking up a flag that the command does not declare throws std::logic_error.
class Arguments {
 public:
  struct Given {
    std::vector<std::string> values;  // None if the flag was not given.
    std::string origin;               // "--steps" or "SHAKEDOWN_STEPS".
  };

  // Calls `take` with each of the flag's values. Its InputError gets the flag's name.
  void each(const std::string& flag, const std::function<void(const std::string&)>& take) const;

  template <class Parse>
  auto all(const std::string& flag, const Parse& parse) const {
    std::vector<decltype(parse(std::string()))> parsed;
    each(flag, [&](const std::string& value) { parsed.push_back(parse(value)); });
    return parsed;
  }

  template <class Parse>
  auto one(const std::string& flag, const Parse& parse) const
      -> std::optional<decltype(parse(std::string()))> {
    const auto parsed = all(flag, parse);
    if (parsed.empty()) return std::nullopt;
    return parsed.back();
  }

  std::vector<std::string> texts(const std::string& flag) const { return find(flag).values; }
  bool is_on(const std::string& flag) const;
  bool has(const std::string& flag) const { return !find(flag).values.empty(); }
  // Whether it was given on the command line, and not in the environment.
  bool was_typed(const std::string& flag) const { return find(flag).origin.starts_with("--"); }
  const Given& find(const std::string& flag) const;

  std::vector<std::string> operands;
  std::map<std::string, Given> declared;  // Every flag of the command.
  // As they were given. Of the environment, only the variables that stood for flags.
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;
};

// Parsers for Arguments::all and one.
std::string non_empty(const std::string& text);
std::function<std::uint64_t(const std::string&)> whole(std::uint64_t least, std::uint64_t most);

std::vector<Flag> joined(std::initializer_list<std::vector<Flag>> lists);

inline constexpr std::size_t kAnyNumber = SIZE_MAX;

struct Command {
  std::string name;
  std::string help;
  std::string operand;  // What the help calls them; empty if it takes none.
  std::size_t fewest_operands = 0;
  std::size_t most_operands = 0;
  std::vector<Flag> flags;
  // Returns the exit code. It gets its arguments by a call, which throws InputError if they are
  // wrong, so that under a launcher the ranks can agree on who says so.
  std::function<int(const std::function<Arguments()>&)> run;

  // Its operands are another program and that program's own flags, after "--".
  bool runs_a_program() const { return operand == "COMMAND"; }
};

// Returns the exit code of `run`, or that for what it throws.
int print_any_error(const std::function<int()>& run);

}  // namespace shakedown
