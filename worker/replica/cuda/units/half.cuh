#pragma once

#include "worker/replica/units/floating_point.h"

namespace shakedown {

// On the four fp16 or bf16 numbers of a word.
template <bool kBrainFloat>
struct HalfArithmetic {
  static constexpr std::uint64_t kOnes = (kBrainFloat ? 0x3f80 : 0x3c00) * 0x1000100010001ULL;

  static __device__ NumberFormat format() {
    return kBrainFloat ? NumberFormat{kBf16} : NumberFormat{kFp16};
  }
  static __device__ std::uint32_t on_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
    if constexpr (kBrainFloat) {  // NOLINT(bugprone-branch-clone): the instructions differ.
      asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    } else {
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    }
    return c;
  }
  static __device__ std::uint64_t multiply_add(std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    return join_halves(on_pairs(low_half(a), low_half(b), low_half(c)),
                       on_pairs(high_half(a), high_half(b), high_half(c)));
  }
  static __device__ std::uint64_t multiply(std::uint64_t a, std::uint64_t b) {
    return multiply_add(a, b, 0);
  }
  static __device__ std::uint64_t add(std::uint64_t a, std::uint64_t b) {
    return multiply_add(a, kOnes, b);
  }
};

// Arithmetic in 16 bits outside the tensor cores, which from Ampere on includes bf16.
struct Fp16Unit {
  static constexpr std::string_view kName = "fp16";

  static __device__ void run(UnitThread& thread) {
    run_arithmetic<HalfArithmetic<false>>(thread, 32);
#if __CUDA_ARCH__ >= 800
    run_arithmetic<HalfArithmetic<true>>(thread, 32);
#endif
  }
};

}  // namespace shakedown
