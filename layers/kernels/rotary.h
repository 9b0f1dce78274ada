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
  Divisor groups;   // Of W pairs in a head.
  Divisor batches;  // Of heads in a row.
  Divisor length;
  Index heads = 0;
  A direction;
  Totals<2> totals{};  // The digests of the first two.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Index batch = i / groups;
    const Index row = batch / batches;
    const Index pair = (i - batch * groups.value()) * W;
    const Index first_head = (batch - row * batches.value()) * kHeadsAtOnce;
    const auto here = static_cast<int>(std::min<Index>(heads - first_head, Index{kHeadsAtOnce}));
    const auto each_half = [&](const auto& work) {
      Index at = (row * heads + first_head) * options.depth + pair;
      SHAKEDOWN_UNROLL
      for (int k = 0; k < 2 * kHeadsAtOnce; ++k, at += options.depth >> 1) {
        if (k / 2 < here) work(k, at);
      }
    };
    std::array<Packed<T, W>, 2 * kHeadsAtOnce> halves{};
    each_half([&](int k, Index at) { halves[k] = fetch_packed<W>(in + at); });
    Lanes<T, W> sines{};
    Lanes<T, W> cosines{};
    const auto position = static_cast<double>(row % length);
    for (int k = 0; k < W; ++k) angle(position, pair + k, sines[k], cosines[k]);
    Counts<2> digests{};
    each_half([&](int k, Index at) {
      Lanes<T, W> own = widen(halves[k]);
      const Lanes<T, W> other = widen(halves[k ^ 1]);
      const A sign = k % 2 == 0 ? -direction : direction;
      for (int j = 0; j < W; ++j) own[j] = own[j] * cosines[j] + sign * sines[j] * other[j];
      store(out + at, first_head + k / 2 < options.turned ? narrow<T, W>(own) : halves[k]);
      add_digest(digests[0], totals[0], halves[k], at);
    });
    if constexpr (W > 1) {
      if (totals[1] == nullptr) return digests;
      each_half([&](int k, Index at) { halves[k] = fetch_stored<W>(out + at); });
      each_half([&](int k, Index at) { digests[1] += digest_of(halves[k], at); });
    }
    return digests;
  }

  // Whole turns are dropped in fp64, so that a long sequence loses no precision.
  SHAKEDOWN_KERNEL void angle(double position, Index pair, A& sine, A& cosine) const {
    const double turns = position * (std::numbers::inv_pi / 2) * options.frequencies[pair];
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
      const Index heads = shape_[1] / options_.depth;
      const Divisor groups(options_.depth / 2 / W);
      const Divisor batches((heads - 1) / Rotate<T, W>::kHeadsAtOnce + 1);
      exec_.tally(out.elements / shape_[1] * batches.value() * groups.value(),
                  Rotate<T, W>{in.as<T>(),
                               out.as<T>(),
                               options_,
                               groups,
                               batches,
                               Divisor(shape_[0]),
                               heads,
                               direction,
                               {in.claim<W>(), out.claim<W>()}});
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
