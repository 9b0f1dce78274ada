#include "cli/console/signals.h"

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/clock.h"
#include "base/errors.h"

namespace shakedown {
namespace {

constexpr auto kExitTimeout = 5s;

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

std::jthread stop_at_a_signal(std::stop_source stop, Milliseconds delay) {
  return std::jthread([stop = std::move(stop), delay](const std::stop_token& done) {
    for (auto running = Clock::now(); !done.stop_requested(); std::this_thread::sleep_for(20ms)) {
      if (!caught_signal()) {
        running = Clock::now();
      } else if (Clock::now() - running >= delay && !stop.request_stop() &&
                 Clock::now() - running > delay + kExitTimeout) {
        std::_Exit(kExitPass);
      }
    }
  });
}

}  // namespace shakedown
