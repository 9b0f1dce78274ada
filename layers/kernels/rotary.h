// Rotary positions. The backward pass turns the gradient the other way.
#pragma once

#include <cmath>
#include <numbers>

#include "worker/replica/ops/digest.h"
#include "worker/replica/ops/engine.h"

namespace shakedown {

inline constexpr Index kMostRotaryDepth = 512;

struct RotaryOptions {
  Index depth = 0;
  Index turned = 0;  // Heads. Those after them are copied.
  double base = 0;   // 0 if the frequencies were given.
  std::array<double, kMostRotaryDepth / 2> frequencies{};
};

// An item is W pairs of features in a few heads of one position, which share their angles. So no
// table of angles lies unchecked in memory.
template <class T, int W, class A = Wide<T>>
struct Rotate {
  static constexpr int kHeadsAtOnce = 4;

  const T* in;
  T* out;
  RotaryOptions options;
  Index length;
  Index heads;
  A direction;
  Totals<2> totals;  // The digests of the first two.

  SHAKEDOWN_KERNEL Index groups() const { return options.depth / 2 / W; }
  SHAKEDOWN_KERNEL Index batches() const { return (heads - 1) / kHeadsAtOnce + 1; }

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Index pair = i % groups() * W;
    const Index first_head = i / groups() % batches() * kHeadsAtOnce;
    const Index row = i / groups() / batches();
    const auto each_half = [&](const auto& work) {
      SHAKEDOWN_UNROLL
      for (int k = 0; k < 2 * kHeadsAtOnce; ++k) {
        if (first_head + k / 2 < heads)
          work(k, (2 * (row * heads + first_head) + k) * (options.depth / 2) + pair);
      }
    };
    std::array<Packed<T, W>, 2 * kHeadsAtOnce> halves{};
    each_half([&](int k, Index at) { halves[k] = fetch_packed<W>(in + at); });
    Lanes<T, W> sines{};
    Lanes<T, W> cosines{};
    for (int k = 0; k < W; ++k) angle(row % length, pair + k, sines[k], cosines[k]);
    Counts<2> digests{};
    each_half([&](int k, Index at) {
      Lanes<T, W> own = widen(halves[k]);
      const Lanes<T, W> other = widen(halves[k ^ 1]);
      const A sign = k % 2 == 0 ? -direction : direction;
      for (int j = 0; j < W && first_head + k / 2 < options.turned; ++j)
        own[j] = own[j] * cosines[j] + sign * other[j] * sines[j];
      store<W>(out + at, own);
      add_digest(digests[0], totals[0], halves[k], at);
    });
    if constexpr (W > 1) {
      if (totals[1] == nullptr) return digests;
      each_half([&](int k, Index at) { halves[k] = fetch_stored<W>(out + at); });
      each_half([&](int k, Index at) { add_digest(digests[1], totals[1], halves[k], at); });
    }
    return digests;
  }

  // Whole turns are dropped in fp64, so that a long sequence loses no precision.
  SHAKEDOWN_KERNEL void angle(Index position, Index pair, A& sine, A& cosine) const {
    const double turns =
        static_cast<double>(position) * options.frequencies[pair] * (std::numbers::inv_pi / 2);
    const auto rest =
        static_cast<A>(turns - std::rint(turns)) * static_cast<A>(2 * std::numbers::pi);
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(A) == 4) return __sincosf(rest, &sine, &cosine);
#endif
    sine = std::sin(rest);
    cosine = std::cos(rest);
  }
};

template <class Exec, class T>
class Rotary : public Op {
 public:
  Rotary(Exec& exec, const OpSpec& spec)
      : exec_(exec), options_(spec.node.options<RotaryOptions>()), shape_(spec.node.shape) {}

  void forward(const Operands& tensors) override { turn(tensors.inputs[0], tensors.output, 1); }
  void backward(const Operands& tensors) override {
    turn(tensors.output_gradient, tensors.input_gradients[0], -1);
  }

 private:
  void turn(TensorView in, TensorView out, Wide<T> direction) {
    with_lanes<T>(options_.depth / 2, [&]<int W>() {
      const Rotate<T, W> work{in.as<T>(),
                              out.as<T>(),
                              options_,
                              shape_[0],
                              shape_[1] / options_.depth,
                              direction,
                              {in.claim<W>(), out.claim<W>()}};
      exec_.tally(out.elements / shape_[1] * work.batches() * work.groups(), work);
    });
  }

  Exec& exec_;
  RotaryOptions options_;
  Dims shape_;
};

template <class Exec, class T>
Kernels<Exec> rotary_kernels() {
  return {{"rotary", make_kernel<Rotary<Exec, T>>}};
}

}  // namespace shakedown
