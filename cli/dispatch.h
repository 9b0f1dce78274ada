#pragma once

#include <span>

#include "cli/flags/command_line.h"

namespace shakedown {

// Runs the subcommand that `words` name, or prints the help or the version. Throws InputError.
int dispatch(std::span<char*> words, const std::vector<Command>& commands);

}  // namespace shakedown
