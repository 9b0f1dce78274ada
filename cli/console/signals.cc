#include "cli/console/signals.h"

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/exit_code.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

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

std::jthread stop_at_a_signal(std::stop_source stop, std::chrono::milliseconds delay) {
  return std::jthread([stop = std::move(stop), delay](const std::stop_token& done) {
    for (auto running = std::chrono::steady_clock::now(); !done.stop_requested();
         std::this_thread::sleep_for(20ms)) {
      if (!caught_signal()) {
        running = std::chrono::steady_clock::now();
      } else if (std::chrono::steady_clock::now() - running >= delay && !stop.request_stop() &&
                 std::chrono::steady_clock::now() - running > delay + kExitTimeout) {
        std::_Exit(kExitPass);
      }
    }
  });
}

bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace shakedown
