// Generated values: inputs, targets and initial parameters.
#pragma once

#include "base/mix.h"
#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

inline constexpr Uniform kUnitVariance{0, 1.7320508075688772};

SHAKEDOWN_KERNEL std::uint64_t random_bits(std::uint64_t key, Index i) {
  return mix(key + static_cast<std::uint64_t>(i) * kGoldenRatio);
}

// The key that gives the values of `key` from element `first` on.
inline std::uint64_t key_from(std::uint64_t key, Index first) {
  return key + static_cast<std::uint64_t>(first) * kGoldenRatio;
}

template <class A, class Signed>
SHAKEDOWN_KERNEL A spread_over(Uniform values, Signed bits) {
  // From -1 to 1.
  const A unit = static_cast<A>(bits) * static_cast<A>(sizeof bits == 8 ? 0x1p-63 : 0x1p-31);
  return multiply_add(static_cast<A>(values.spread), unit, static_cast<A>(values.centre));
}

template <class A>
SHAKEDOWN_KERNEL A random_value(Uniform values, std::uint64_t key, Index i) {
  return spread_over<A>(values, static_cast<std::int64_t>(random_bits(key, i)));
}

template <class T, int W>
SHAKEDOWN_KERNEL Lanes<T, W> random_lanes(Uniform values, std::uint64_t key, Index first) {
  Lanes<T, W> lanes;
  for (int k = 0; k < W; ++k) lanes[k] = random_value<Wide<T>>(values, key, first + k);
  return lanes;
}

template <class T, int W>
struct Fill {
  T* out = nullptr;
  Uniform values;
  std::uint64_t key = 0;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    store<W>(out + i * W, random_lanes<T, W>(values, key, i * W));
  }
};

template <class T, class Exec>
void fill_randomly(Exec& exec, TensorView out, Uniform values, std::uint64_t key) {
  with_lanes<T>(are_aligned(out.data) ? out.elements : 1, [&]<int W>() {
    exec.for_each(out.elements / W, Fill<T, W>{out.as<T>(), values, key});
  });
}

// Tokens, or classes.
struct FillIds {
  std::int32_t* out;
  Index count;
  std::uint64_t key;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    out[i] = static_cast<std::int32_t>(random_bits(key, i) % count);
  }
};

}  // namespace shakedown
