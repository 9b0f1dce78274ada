#pragma once

#include <optional>
#include <string>

namespace shakedown {

// From now on SIGINT, SIGTERM and SIGHUP are only noted. A second Ctrl-C ends the process at once.
void catch_signals();

// As "SIGTERM".
std::optional<std::string> caught_signal();

}  // namespace shakedown
