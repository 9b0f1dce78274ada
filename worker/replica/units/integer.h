#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// Multipliers, adders with their carries, shifts, comparisons and the counting of bits.
struct IntegerUnit {
  static constexpr std::string_view kName = "integer";

  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    std::uint64_t b = thread.draw();
    for (int turn = 0; turn < UnitThread::turns(48); ++turn) {
      const std::uint64_t a = thread.draw();
      const std::uint32_t x = low_half(a);
      const std::uint32_t y = high_half(b);
      thread.take(std::uint64_t{x} * y + b);
      thread.take((a - b) ^ a * b);
      thread.take(a >> (y & 63) ^ b << (x & 63));
      thread.take(join_halves(std::min(x, y), count_bits(x, y)));
      b = a;
    }
  }

  static SHAKEDOWN_KERNEL std::uint32_t count_bits(std::uint32_t x, std::uint32_t y) {
#ifdef __CUDA_ARCH__
    return __popc(x) + (__clz(y) << 8) + __byte_perm(__brev(x), y, x);
#else
    return std::popcount(x) + (std::countl_zero(y) << 8);
#endif
  }
};

}  // namespace shakedown
