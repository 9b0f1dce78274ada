#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// Moves values between the threads of a warp, from every lane to every other.
struct ShuffleUnit {
  static constexpr std::string_view kName = "shuffle";

  static __device__ void run(UnitThread& thread) {
    for (int turn = 0; turn < 32; ++turn) {
      const std::uint64_t value = thread.draw();
      thread.take(__shfl_xor_sync(~0U, value, turn));
      thread.take(__shfl_sync(~0U, ~value, static_cast<int>(value >> 59)));
      thread.take(join_halves(__shfl_up_sync(~0U, low_half(value), turn),
                              __shfl_down_sync(~0U, high_half(value), turn) ^
                                  __ballot_sync(~0U, static_cast<int>(value & 1))));
    }
  }
};

}  // namespace shakedown
