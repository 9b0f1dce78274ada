#include "cli/signals.h"

#include <atomic>
#include <csignal>
#include <cstring>

namespace shakedown {
namespace {

std::atomic<int> received_signal = 0;

}  // namespace

void catch_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = [](int caught) { received_signal = caught; };
    action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
    sigaction(number, &action, nullptr);
  }
}

std::optional<std::string> caught_signal() {
  const int number = received_signal;
  if (number == 0) return std::nullopt;
  return std::string("SIG") + sigabbrev_np(number);
}

}  // namespace shakedown
