#pragma once

#include <string>

namespace shakedown {

// One line on standard error, after the time, for the commands that run until they are stopped. It
// never waits: while nobody reads, lines are dropped. Any thread may call it.
void log_line(const std::string& text);

// Sends gRPC's errors there too, but at most one in ten seconds. Its traces, which would show a
// token, are dropped.
void take_over_grpcs_log();

}  // namespace shakedown
