#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/clock.h"

namespace shakedown {

// Asks at least once, and then after each `interval`. Returns false if `most` has passed first.
template <class Condition>
bool poll_until(const Condition& condition, Milliseconds most, Milliseconds interval) {
  for (const auto end = Clock::now() + most; !condition(); std::this_thread::sleep_for(interval)) {
    if (Clock::now() >= end) return false;
  }
  return true;
}

// Returns false, and at once, when a stop is requested.
inline bool sleep_unless_stopped(const std::stop_token& stop, Milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace shakedown
