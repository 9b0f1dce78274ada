// Runs scontrol, kubectl and curl.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"

namespace shakedown {

inline constexpr std::chrono::seconds kHandoffCallTimeout = 20s;

struct ProgramResult {
  int code = 0;
  std::string out;
  std::string err;

  // Its own words for a failure, as one short line.
  std::string complaint() const;
};

bool is_on_the_path(const std::string& program);

// No shell reads `command`, and the program gets none of Shakedown's variables. Throws
// std::runtime_error if it cannot start, is killed, takes too long, or a stop is requested.
ProgramResult run_program(std::vector<std::string> command, const std::string& input,
                          const std::stop_token& stop, Milliseconds timeout = kHandoffCallTimeout);

// Printable, and at most `most` bytes long.
std::string one_short_line(const std::string& text, std::size_t most);

}  // namespace shakedown
