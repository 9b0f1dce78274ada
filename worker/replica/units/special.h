#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

#ifdef __CUDA_ARCH__
// The instruction alone: the library's function would go on to correct its result.
#define SHAKEDOWN_SPECIAL(instruction, on_the_cpu, x)                          \
  [](float argument) {                                                         \
    float result = 0;                                                          \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(argument)); \
    return result;                                                             \
  }(x)
#else
#define SHAKEDOWN_SPECIAL(instruction, on_the_cpu, x) on_the_cpu(x)
#endif

// Reciprocals, roots, logarithms, powers and angles.
struct SpecialUnit {
  static constexpr std::string_view kName = "special";

  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    const ValueMasks masks(kFp32, thread.values());
    // Further from 1, powers overflow and angles lose their meaning.
    const ValueMasks moderate(kFp32, {.spread = 3, .first = 0.49F + thread.values().first / 40});
    for (int turn = 0; turn < UnitThread::turns(32); ++turn) {
      const std::uint64_t noise = thread.draw();
      const float any = std::abs(std::bit_cast<float>(low_half(masks.a(noise))));
      const auto small = std::bit_cast<float>(high_half(moderate.a(noise)));
      thread.take(SHAKEDOWN_SPECIAL("rcp", 1 /, any), SHAKEDOWN_SPECIAL("sqrt", std::sqrt, any));
      thread.take(SHAKEDOWN_SPECIAL("rsqrt", std::cbrt, any),
                  SHAKEDOWN_SPECIAL("lg2", std::log2, any));
      thread.take(SHAKEDOWN_SPECIAL("sin", std::sin, small),
                  SHAKEDOWN_SPECIAL("cos", std::cos, small));
#if __CUDA_ARCH__ >= 750
      float tangent = 0;
      asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(small));
#else
      const float tangent = std::tanh(small);
#endif
      thread.take(SHAKEDOWN_SPECIAL("ex2", std::exp2, small), tangent);
    }
  }
};

#undef SHAKEDOWN_SPECIAL

}  // namespace shakedown
