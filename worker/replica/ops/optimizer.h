// A parameter's life: its first state, its gradient in fixed point, and its update.
#pragma once

#include <bit>
#include <cmath>

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/digest.h"

namespace shakedown {

inline constexpr double kLearningRate = 1e-3;
inline constexpr double kMomentumDecay = 0.9;
inline constexpr double kVarianceDecay = 0.999;
inline constexpr double kAdamEpsilon = 1e-8;

// The state that a round starts from is that of a training run long under way, so Adam's bias
// corrections are 1.
inline constexpr Uniform kInitialMomentum{0, 1e-3};
inline constexpr Uniform kInitialVariance{1e-4, 5e-5};

template <class T, int W, class A = Wide<T>>
struct DrawParameter {
  A* value;
  T* autocast;  // These two may be null.
  A* variance;
  A* momentum;
  Uniform initial;
  std::uint64_t key = 0;
  Totals<2> totals{};  // The digests of the first two.

  // One random word is enough for all three, since a value hardly depends on its low half.
  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    constexpr Uniform kMomentum = kInitialMomentum;
    constexpr Uniform kVariance = kInitialVariance;
    std::array<Lanes<A, W>, 3> state{};
    for (int k = 0; k < W; ++k) {
      const std::uint64_t bits = random_bits(key, i * W + k);
      const auto low = static_cast<std::uint32_t>(bits);
      state[0][k] = spread_over<A>(initial, static_cast<std::int64_t>(bits));
      state[1][k] = spread_over<A>(kMomentum, static_cast<std::int32_t>(low));
      state[2][k] = spread_over<A>(kVariance, static_cast<std::int32_t>(std::rotl(low, 16)));
    }
    Counts<2> digests{};
    store<W>(value + i * W, state[0]);
    add_digest(digests[0], totals[0], narrow<A, W>(state[0]), i * W);
    if (autocast != nullptr) store<W>(autocast + i * W, state[0]);
    add_digest(digests[1], totals[1], narrow<T, W>(state[0]), i * W);
    store<W>(momentum + i * W, state[1]);
    if (variance != nullptr) store<W>(variance + i * W, state[2]);
    return digests;
  }
};

template <class T>
struct FindLargest {
  const T* values;
  std::uint64_t* largest;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const double size = std::abs(static_cast<Wide<T>>(values[i]));
    if (std::isfinite(size)) raise_to(largest, std::bit_cast<std::uint64_t>(size));
  }
};

// From a gradient to fixed point. Every step of that is exact in the wide type.
template <class A>
struct ToFixedPoint {
  ToFixedPoint(FixedPoint format, std::uint64_t* gradient_counters)
      : counters(gradient_counters),
        scale(static_cast<A>(format.scale)),
        largest(static_cast<A>(format.limit)),
        limit(format.limit) {
    if (static_cast<double>(largest) > limit) largest = std::nextafter(largest, A{0});
  }

  // Returns how many are not zero, and counts the rare others at once.
  template <class T, int W>
  SHAKEDOWN_KERNEL std::uint32_t operator()(const Packed<T, W>& gradient,
                                            Packed<std::int32_t, W>& fixed) const {
    const Lanes<T, W> values = widen(gradient);
    bool all_fit = true;
    for (int k = 0; k < W; ++k) {
      const bool fits = std::abs(values[k] * scale) <= largest;
      fixed.values[k] = nearest(values[k] * scale, fits);
      all_fit = all_fit && fits;
    }
    if (!all_fit) clamp<W>(values, fixed);
    std::uint32_t nonzero = 0;
    for (int k = 0; k < W; ++k) nonzero += fixed.values[k] != 0 ? 1 : 0;
    return nonzero;
  }

  // Of a value that does not fit, anything.
  static SHAKEDOWN_KERNEL std::int32_t nearest(A value, [[maybe_unused]] bool fits) {
#ifdef __CUDA_ARCH__
    return sizeof(A) == 4 ? __float2int_rn(value) : __double2int_rn(value);
#else
    return fits ? static_cast<std::int32_t>(std::rint(value)) : 0;
#endif
  }

  template <int W>
  SHAKEDOWN_KERNEL void clamp(const std::array<A, W>& values,
                              Packed<std::int32_t, W>& fixed) const {
    std::uint32_t clamped = 0;
    std::uint32_t non_finite = 0;
    for (int k = 0; k < W; ++k) {
      if (std::abs(values[k] * scale) <= largest) continue;
      fixed.values[k] = std::isnan(values[k]) ? 0 : values[k] > 0 ? limit : -limit;
      clamped += std::isnan(values[k]) ? 0 : 1;
      non_finite += std::isfinite(values[k]) ? 0 : 1;
    }
    add_to(counters + kClamped, clamped);
    add_to(counters + kNonFinite, non_finite);
  }

  std::uint64_t* counters;
  A scale;
  A largest;  // That the limit allows.
  std::int32_t limit;
};

template <class T, int W>
struct Quantize {
  const T* gradient;
  std::int32_t* out;
  ToFixedPoint<Wide<T>> convert;
  Totals<3> totals;  // How many are not zero, and the tensors' digests.

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const Packed<T, W> stored = fetch_packed<W>(gradient + i * W);
    Packed<std::int32_t, W> fixed{};
    Counts<3> counts = {convert(stored, fixed), 0, 0};
    store(out + i * W, fixed);
    add_digest(counts[1], totals[1], stored, i * W);
    add_digest(counts[2], totals[2], fixed, i * W);
    return counts;
  }
};

// Adam, or without a variance SGD with momentum, as PyTorch defines them. T is the gradient's type.
template <class T, int W, class A = Wide<T>>
struct OptimizerUpdate {
  static constexpr int kResident = sizeof(A) == 4 ? 3 : 0;
  // The first three are those of a LoneSum.
  enum Total {
    kNotZero,
    kGradient,
    kFixed,
    kBucket,
    kChecksum,
    kBefore,
    kAfter = kBefore + 3,
    kTotals = kAfter + 3
  };

  std::array<A*, 3> state;  // The value, the momentum and the variance.
  const std::int32_t* summed = nullptr;
  const T* gradient;
  ToFixedPoint<A> convert;
  A unscale;
  Index in_bucket = 0;  // The place of the first sum.
  bool stores = true;
  Totals<kTotals> totals;
  bool is_usual = false;  // Adam with every digest, and nothing to store.

  // The usual case is compiled apart, because its tests would be a third of its instructions.
  SHAKEDOWN_KERNEL Counts<kTotals> operator()(Index i) const {
    if constexpr (W > 1) {
      if (is_usual) return update<true>(i * W);
    }
    return update<false>(i * W);
  }

  template <bool kUsual>
  SHAKEDOWN_KERNEL Counts<kTotals> update(Index first) const {
    const bool adam = kUsual || state[2] != nullptr;
    Counts<kTotals> counts{};
    const auto digest = [&]([[maybe_unused]] int total, [[maybe_unused]] const auto& packed,
                            [[maybe_unused]] Index element) {
      if constexpr (W > 1) {
        if (kUsual || totals[total] != nullptr) counts[total] = digest_of(packed, element);
      }
    };
    std::array<Packed<A, W>, 3> own{};
    for (int part = 0; part < 3; ++part) {
      if (part < 2 || adam) own[part] = fetch_with_next<W>(state[part] + first);
    }
    Packed<std::int32_t, W> sums{};
    if (gradient == nullptr) {
      sums = fetch_with_next<W>(summed + first);
    } else {
      const Packed<T, W> stored = fetch_with_next<W>(gradient + first);
      counts[kNotZero] = convert(stored, sums);
      digest(kGradient, stored, first);
      digest(kFixed, sums, first);
    }
    digest(kBucket, sums, in_bucket + first);
    for (int part = 0; part < 3; ++part) digest(kBefore + part, own[part], first);
    for (int k = 0; k < W; ++k) {
      counts[kChecksum] += static_cast<std::uint32_t>(2 * (in_bucket + first + k) + 1) *
                           static_cast<std::uint32_t>(sums.values[k]);
      move(adam, sums.values[k], own[0].values[k], own[1].values[k], own[2].values[k]);
      // Without this use, an unchecked step could skip the update.
      if (!kUsual && totals[kAfter] == nullptr) counts[kAfter] += own[0].values[k] > 0 ? 1 : 0;
    }
    for (int part = 0; part < 3; ++part) {
      if (!kUsual && stores && state[part] != nullptr) store(state[part] + first, own[part]);
      digest(kAfter + part, own[part], first);
    }
    return counts;
  }

  // No product here can be contracted, so every form of this kernel rounds alike.
  SHAKEDOWN_KERNEL void move(bool adam, std::int32_t sum, A& weight, A& mean, A& square) const {
    const auto rate = static_cast<A>(-kLearningRate);
    const A pull = multiply_add(static_cast<A>(sum), unscale, A{0});
    if (!adam) {
      mean = multiply_add(static_cast<A>(kMomentumDecay), mean, pull);
      weight = multiply_add(rate, mean, weight);
      return;
    }
    mean = multiply_add(static_cast<A>(1 - kMomentumDecay), pull - mean, mean);
    square =
        multiply_add(static_cast<A>(1 - kVarianceDecay), multiply_add(pull, pull, -square), square);
    weight = multiply_add(rate * mean, inverse_size(square), weight);
  }

  // A GPU's approximations are good to two units in the last place, and take a tenth as long.
  static SHAKEDOWN_KERNEL A inverse_size(A square) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(A) == 4) {
      asm("sqrt.approx.ftz.f32 %0, %0; add.rn.f32 %0, %0, %1; rcp.approx.ftz.f32 %0, %0;"
          : "+f"(square)
          : "f"(static_cast<A>(kAdamEpsilon)));
      return square;
    }
#endif
    return 1 / (std::sqrt(square) + static_cast<A>(kAdamEpsilon));
  }
};

}  // namespace shakedown
