#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace shakedown {

// Calls `look` on a thread of its own, for as long as it lives or until that throws. The thread
// that enqueues work may be blocked behind a collective that will never end. If it is not, it sees
// the same error and knows more about it, so `tell` is called only after `grace`.
class ErrorPoller {
 public:
  ErrorPoller(std::function<void()> look, std::function<void(const std::exception&)> tell,
              std::chrono::milliseconds grace)
      : thread_(
            [look = std::move(look), tell = std::move(tell), grace](const std::stop_token& stop) {
              try {
                while (rest(stop, kInterval)) look();
              } catch (const std::exception& error) {
                if (rest(stop, grace)) tell(error);
              }
            }) {}

 private:
  static constexpr std::chrono::milliseconds kInterval{100};

  // Returns whether it is to go on.
  static bool rest(const std::stop_token& stop, std::chrono::milliseconds time) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
    return !stop.stop_requested();
  }

  std::jthread thread_;
};

}  // namespace shakedown
