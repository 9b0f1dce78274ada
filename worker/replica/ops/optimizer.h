// From a gradient to fixed point, and from the summed gradient to new weights.
#pragma once

#include <cmath>

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

inline constexpr double kLearningRate = 1e-3;
inline constexpr double kMomentumDecay = 0.9;
inline constexpr double kVarianceDecay = 0.999;
inline constexpr double kAdamEpsilon = 1e-8;

// The state that a round starts from is that of a training run long under way, so Adam's bias
// corrections are 1.
inline constexpr Uniform kInitialMomentum{0, 1e-3};
inline constexpr Uniform kInitialVariance{1e-4, 5e-5};

template <class T>
struct Quantize {
  const T* gradient = nullptr;
  std::int32_t* out = nullptr;
  FixedPoint format;

  SHAKEDOWN_KERNEL std::array<std::uint64_t, kGradientCounters> operator()(Index i) const {
    const double value = static_cast<Wide<T>>(gradient[i]);
    const double scaled = std::isnan(value) ? 0 : std::rint(value * format.scale);
    const double limit = format.limit;
    const double clamped = scaled > limit ? limit : scaled < -limit ? -limit : scaled;
    out[i] = static_cast<std::int32_t>(clamped);
    std::array<std::uint64_t, kGradientCounters> counts{};
    counts[kNonzero] = clamped != 0 ? 1 : 0;
    counts[kClamped] = clamped != scaled ? 1 : 0;
    counts[kNonFinite] = std::isfinite(value) ? 0 : 1;
    return counts;
  }
};

// Adam, or without a variance SGD with momentum, as PyTorch defines them.
template <class A>
struct Descend {
  A* value;
  A* momentum;
  A* variance;
  const std::int32_t* summed;
  double unscale;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const auto gradient = static_cast<A>(summed[i] * unscale);
    if (variance == nullptr) {
      momentum[i] = static_cast<A>(kMomentumDecay) * momentum[i] + gradient;
      value[i] -= static_cast<A>(kLearningRate) * momentum[i];
      return;
    }
    momentum[i] += static_cast<A>(1 - kMomentumDecay) * (gradient - momentum[i]);
    variance[i] += static_cast<A>(1 - kVarianceDecay) * (gradient * gradient - variance[i]);
    value[i] -= static_cast<A>(kLearningRate) * momentum[i] /
                (std::sqrt(variance[i]) + static_cast<A>(kAdamEpsilon));
  }
};

}  // namespace shakedown
