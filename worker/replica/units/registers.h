#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// Keeps as many values as a thread's registers can hold. Each turn reads, moves and inverts all.
struct RegisterUnit {
  static constexpr std::string_view kName = "register";

  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    std::array<std::uint64_t, 48> held{};
    for (std::uint64_t& word : held) word = thread.draw();
    for (int turn = 0; turn < UnitThread::turns(16); ++turn) {
      std::uint64_t all = held.back();
      for (std::size_t k = 1; k < held.size(); ++k) {
        all ^= held[k - 1];
        held[k - 1] = ~held[k];
      }
      held.back() = thread.draw();
      thread.take(all);
    }
  }
};

}  // namespace shakedown
