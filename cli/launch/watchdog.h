#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "cli/launch/bootstrap.h"

namespace shakedown {

// While the ranks meet, the main thread can be stuck in MPI, a name's look-up or a file system. So
// for as long as this lives, another thread ends the process as inconclusive at a signal, at
// --deadline, or at its timeout.
class Watchdog {
 public:
  struct Options {
    std::chrono::milliseconds timeout{};  // From the start of the bootstrap.
    std::string timeout_message;
    // That thread calls these: for what to add to its reason, and just before the end.
    std::function<std::string()> detail;
    std::function<void()> before_exit;
  };

  Watchdog(const Bootstrap& bootstrap, Options options);

 private:
  std::jthread thread_;
};

}  // namespace shakedown
