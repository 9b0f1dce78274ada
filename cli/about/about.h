// What the program says of itself. The manual and the completions come from the commands' own
// flags.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"

namespace shakedown {

inline constexpr const char* kPurpose =
    "Runs data-parallel training steps on every GPU, and checks every tensor bit for bit.";

// "shakedown 0.1.0", and a line for each library.
std::string describe_versions();

// In roff.
std::string make_manual(const std::vector<Command>& commands);

// For the scripts in packaging/completions/. `words` follow the program's name, and the last is the
// one being typed. The first line is "files" if file names fit too, else "words"; each further line
// is a word that fits.
std::string complete(std::span<char*> words, const std::vector<Command>& commands);

}  // namespace shakedown
