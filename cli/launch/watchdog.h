#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "cli/launch/ranks.h"

namespace shakedown {

// While the ranks meet, the main thread can be stuck in MPI, a name's look-up or a file system. So
// for as long as this lives, another thread ends the process as inconclusive at a signal, at
// --deadline, or when its patience is over.
class Watchdog {
 public:
  struct Terms {
    std::chrono::milliseconds patience{};  // From the meeting's beginning.
    std::string complaint;
    // That thread calls these: for what to add to its reason, and just before the end.
    std::function<std::string()> detail;
    std::function<void()> last_act;
  };

  Watchdog(const Meeting& meeting, Terms terms);

 private:
  std::jthread thread_;
};

// Returns false, and at once, when a stop is requested.
bool rest(const std::stop_token& stop, std::chrono::milliseconds time);

}  // namespace shakedown
