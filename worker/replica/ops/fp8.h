// From bf16 to 8-bit floats, with one scale for the whole tensor.
#pragma once

#include <bit>
#include <cmath>

#include "worker/replica/ops/digest.h"

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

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

  // The first is in the low byte.
  static SHAKEDOWN_KERNEL std::uint16_t encode_two(float first, float second) {
#ifdef __CUDA_ARCH__
    return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, kE4m3 ? __NV_E4M3 : __NV_E5M2);
#else
    return encode(first) | encode(second) << 8;
#endif
  }
};

struct ClearWord {
  std::uint64_t* word;

  SHAKEDOWN_KERNEL void operator()(Index /*only*/) const { *word = 0; }
};

// Raises a word to the largest magnitude's bits as a float, among which NaN is the largest.
template <class T>
struct FindRange {
  static constexpr Index kStretch = 8192;  // Of one team.

  const T* values;
  Index count;
  std::uint64_t* range;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index stretch, const Team& team) const {
    // From the end, which is the part of a fresh tensor that the L2 cache still holds.
    const Index end = count - stretch * kStretch;
    const Index first = std::max<Index>(end - kStretch, 0);
    const auto* bits = reinterpret_cast<const std::uint16_t*>(values) + first;
    const auto largest = static_cast<std::uint32_t>(team.max((end - first) / 8, [&](Index i) {
      std::uint32_t most = 0;
      for (const std::uint16_t one : fetch_packed<8>(bits + 8 * i).values)
        most = std::max<std::uint32_t>(most, one & 0x7fff);
      return static_cast<float>(most);
    }));
    team.each(1, [&](Index /*first*/) { raise_to(range, largest << 16); });
  }
};

// Writes a matrix in 8 bits twice: as it is, and transposed, with zeros up to a multiple of 16
// rows. An item is 16 rows of 8 columns. A warp's items lie 4 by 8, so that it writes whole
// sectors.
template <class T, DType kType>
struct CastToFp8 {
  static constexpr int kHeight = 16;
  static constexpr int kWidth = 8;
  static constexpr Index kDown = 16;  // So many items are a patch.
  static constexpr Index kAcross = 8;

  const T* in;
  Index rows;
  Index columns;
  const std::uint64_t* range;
  std::uint8_t* straight;
  std::uint8_t* transposed;
  float* scale;      // What an 8-bit 1 stands for.
  Totals<3> totals;  // The digests of the three matrices.

  SHAKEDOWN_KERNEL Index patches_across() const { return (columns - 1) / (kAcross * kWidth) + 1; }
  Index items() const {
    return ((rows - 1) / (kDown * kHeight) + 1) * patches_across() * kDown * kAcross;
  }

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const Index patch = i / (kDown * kAcross);
    const Index row = (patch / patches_across() * kDown + i / kAcross % kDown) * kHeight;
    const Index column = (patch % patches_across() * kAcross + i % kAcross) * kWidth;
    Counts<3> digests{};
    if (row >= rows || column >= columns) return digests;
    const auto largest = std::bit_cast<float>(static_cast<std::uint32_t>(*range));
    const float unit =
        (largest < kLeastFp8Range ? kLeastFp8Range : largest) / Fp8Format<kType>::kLargest;
    if (i == 0) *scale = unit;

    const Index first = row * columns + column;
    const int height = static_cast<int>(std::min<Index>(rows - row, Index{kHeight}));
    std::array<Packed<std::uint16_t, kWidth>, kHeight> stored{};
    SHAKEDOWN_UNROLL
    for (int y = 0; y < kHeight; ++y) {
      if (y < height)
        stored[y] =
            fetch_packed<kWidth>(reinterpret_cast<const std::uint16_t*>(in) + first + y * columns);
    }
    std::array<Packed<std::uint8_t, kHeight>, kWidth> turned{};
    const float factor = 1 / unit;
    SHAKEDOWN_UNROLL
    for (int y = 0; y < kHeight; ++y) {
      const auto scaled = [&](int x) {
        return std::bit_cast<float>(std::uint32_t{stored[y].values[x]} << 16) * factor;
      };
      Packed<std::uint16_t, kWidth / 2> pairs{};
      for (int x = 0; x < kWidth; x += 2) {
        pairs.values[x / 2] = Fp8Format<kType>::encode_two(scaled(x), scaled(x + 1));
        turned[x].values[y] = pairs.values[x / 2] & 0xff;
        turned[x + 1].values[y] = pairs.values[x / 2] >> 8;
      }
      if (y >= height) continue;
      store(reinterpret_cast<std::uint16_t*>(straight + first + y * columns), pairs);
      add_digest(digests[0], totals[0], stored[y], first + y * columns);
    }
    const Index corner = column * padded_for_fp8(rows) + row;
    SHAKEDOWN_UNROLL
    for (int x = 0; x < kWidth; ++x)
      store(transposed + corner + x * padded_for_fp8(rows), turned[x]);
    read_back<kWidth, kHeight>(digests[1], totals[1], straight, first, columns, height);
    read_back<kHeight, kWidth>(digests[2], totals[2], transposed, corner, padded_for_fp8(rows),
                               kWidth);
    return digests;
  }

  // Up to kLines lines of W bytes. All are under way before the first is needed.
  template <int W, int kLines>
  static SHAKEDOWN_KERNEL void read_back(std::uint64_t& digest, const std::uint64_t* wanted,
                                         const std::uint8_t* matrix, Index first, Index stride,
                                         int count) {
    if (wanted == nullptr) return;
    std::array<Packed<std::uint8_t, W>, kLines> lines{};
    SHAKEDOWN_UNROLL
    for (int k = 0; k < kLines; ++k) {
      if (k < count) lines[k] = fetch_stored<W>(matrix + first + k * stride);
    }
    SHAKEDOWN_UNROLL
    for (int k = 0; k < kLines; ++k) {
      if (k < count) add_digest(digest, wanted, lines[k], first + k * stride);
    }
  }
};

}  // namespace shakedown
