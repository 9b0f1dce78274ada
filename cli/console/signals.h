#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

namespace shakedown {

// From now on SIGINT, SIGTERM and SIGHUP are only noted. A second Ctrl-C ends the process at once.
void catch_signals();

// As "SIGTERM".
std::optional<std::string> caught_signal();

// For a worker. While the thread lives, it requests `stop` that long after a signal, and ends the
// process with code 0 if that has not helped within 5 s. The kernel then kills its replicas.
std::jthread stop_at_a_signal(std::stop_source stop, std::chrono::milliseconds delay);

}  // namespace shakedown
