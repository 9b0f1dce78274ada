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
  std::array<std::uint64_t, 3> keys{};
  Totals<2> totals{};  // The digests of the first two.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    constexpr Uniform kMomentum = kInitialMomentum;
    constexpr Uniform kVariance = kInitialVariance;
    const Lanes<A, W> values = random_lanes<A, W>(initial, keys[0], i * W);
    Counts<2> digests{};
    store<W>(value + i * W, values);
    add_digest(digests[0], totals[0], narrow<A, W>(values), i * W);
    if (autocast != nullptr) store<W>(autocast + i * W, values);
    add_digest(digests[1], totals[1], narrow<T, W>(values), i * W);
    store<W>(momentum + i * W, random_lanes<A, W>(kMomentum, keys[1], i * W));
    if (variance != nullptr)
      store<W>(variance + i * W, random_lanes<A, W>(kVariance, keys[2], i * W));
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

template <class T, int W>
struct Quantize {
  const T* gradient = nullptr;
  std::int32_t* out = nullptr;
  FixedPoint format;
  Totals<kGradientCounters + 2> totals{};  // The last two are the tensors' digests.

  SHAKEDOWN_KERNEL Counts<kGradientCounters + 2> operator()(Index i) const {
    const Packed<T, W> stored = fetch_packed<W>(gradient + i * W);
    const double limit = format.limit;
    Packed<std::int32_t, W> fixed{};
    std::array<std::uint32_t, kGradientCounters> counts{};
    for (int k = 0; k < W; ++k) {
      const auto value = static_cast<Wide<T>>(stored.values[k]);
      const double scaled = std::isnan(value) ? 0 : std::rint(value * format.scale);
      const double clamped = scaled > limit ? limit : scaled < -limit ? -limit : scaled;
      fixed.values[k] = static_cast<std::int32_t>(clamped);
      counts[kNonzero] += fixed.values[k] != 0 ? 1 : 0;
      counts[kClamped] += clamped != scaled ? 1 : 0;
      counts[kNonFinite] += std::isfinite(value) ? 0 : 1;
    }
    store(out + i * W, fixed);
    Counts<kGradientCounters + 2> all = {counts[0], counts[1], counts[2], 0, 0};
    add_digest(all[kGradientCounters], totals[kGradientCounters], stored, i * W);
    add_digest(all[kGradientCounters + 1], totals[kGradientCounters + 1], fixed, i * W);
    return all;
  }
};

// Adam, or without a variance SGD with momentum, as PyTorch defines them.
template <class A, int W>
struct OptimizerUpdate {
  A* value;
  A* momentum;
  A* variance;
  const std::int32_t* summed;
  double unscale;
  Index in_bucket;  // The place of the first sum.
  Totals<5>
      totals;  // The digests of the first three, as they were; the bucket's, and its checksum.

  SHAKEDOWN_KERNEL Counts<5> operator()(Index i) const {
    const Packed<std::int32_t, W> sums = fetch_packed<W>(summed + i * W);
    std::array<Packed<A, W>, 3> state = {fetch_packed<W>(value + i * W),
                                         fetch_packed<W>(momentum + i * W)};
    if (variance != nullptr) state[2] = fetch_packed<W>(variance + i * W);
    Counts<5> digests{};
    add_digest(digests[3], totals[3], sums, in_bucket + i * W);
    for (int k = 0; k < W; ++k)
      digests[4] += static_cast<std::uint32_t>(2 * (in_bucket + i * W + k) + 1) *
                    static_cast<std::uint32_t>(sums.values[k]);
    for (int part = 0; part < 3; ++part)
      add_digest(digests[part], totals[part], state[part], i * W);
    for (int k = 0; k < W; ++k) {
      move(static_cast<A>(sums.values[k] * unscale), state[0].values[k], state[1].values[k],
           state[2].values[k]);
    }
    store(value + i * W, state[0]);
    store(momentum + i * W, state[1]);
    if (variance != nullptr) store(variance + i * W, state[2]);
    return digests;
  }

  SHAKEDOWN_KERNEL void move(A gradient, A& weight, A& mean, A& square) const {
    if (variance == nullptr) {
      mean = static_cast<A>(kMomentumDecay) * mean + gradient;
      weight -= static_cast<A>(kLearningRate) * mean;
      return;
    }
    mean += static_cast<A>(1 - kMomentumDecay) * (gradient - mean);
    square += static_cast<A>(1 - kVarianceDecay) * (gradient * gradient - square);
    weight -=
        static_cast<A>(kLearningRate) * mean / (std::sqrt(square) + static_cast<A>(kAdamEpsilon));
  }
};

}  // namespace shakedown
