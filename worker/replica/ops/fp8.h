// From bf16 to 8-bit floats, with one scale for the whole tensor.
#pragma once

#include <bit>
#include <cmath>

#include "worker/replica/ops/executor.h"

namespace shakedown {

// Of every size along which a product sums.
inline constexpr Index kFp8Multiple = 16;
// A tensor of zeros is scaled as if this were its largest value.
inline constexpr float kLeastFp8Range = 1e-30F;

constexpr Index padded_for_fp8(Index size) {
  return (size + kFp8Multiple - 1) / kFp8Multiple * kFp8Multiple;
}

template <DType kType>
struct Fp8Format {
  static constexpr bool kE4m3 = kType == DType::f8;
  static constexpr int kFractionBits = kE4m3 ? 3 : 2;
  static constexpr int kLeastExponent = kE4m3 ? -6 : -14;
  static constexpr float kLargest = kE4m3 ? 448 : 57'344;

  // To the nearest, with ties to even. Larger values become the largest, and NaN stays NaN.
  static std::uint8_t encode(float value) {
    if (std::isnan(value)) return 0x7f;
    const float size = std::min(std::abs(value), kLargest);
    const int exponent = std::max(std::bit_cast<int>(size) / (1 << 23) - 127, kLeastExponent);
    const auto steps = static_cast<int>(
        std::rint(size * std::bit_cast<float>((127 + kFractionBits - exponent) << 23)));
    return (std::signbit(value) ? 0x80 : 0) |
           (((exponent - kLeastExponent) << kFractionBits) + steps);
  }
};

// An executor's cast_to_fp8 writes a matrix in bf16 twice in 8 bits: as it is, and transposed, with
// zeros up to a multiple of 16 rows.
struct Fp8Cast {
  const std::uint16_t* in = nullptr;
  Index rows = 0;
  Index columns = 0;  // A multiple of 16.
  DType type = DType::f8;
  std::uint8_t* straight = nullptr;
  std::uint8_t* transposed = nullptr;
  float* scale = nullptr;  // Gets what an 8-bit 1 stands for.
  Totals<3> totals{};      // The digests of the three matrices.

  // From the bits of the largest magnitude, among which NaN is the largest.
  SHAKEDOWN_KERNEL float scale_for(std::uint32_t range) const {
    const auto largest = std::bit_cast<float>(range << 16);
    return (largest < kLeastFp8Range ? kLeastFp8Range : largest) /
           (type == DType::f8 ? Fp8Format<DType::f8>::kLargest
                              : Fp8Format<DType::f8_e5m2>::kLargest);
  }
};

}  // namespace shakedown
