// Generated values, and the layers that generate theirs: the input, dropout and the squared error.
#pragma once

#include "base/mix.h"
#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

inline constexpr Uniform kUnitVariance{0, 1.7320508075688772};

SHAKEDOWN_KERNEL std::uint64_t random_bits(std::uint64_t key, Index i) {
  return mix(key + static_cast<std::uint64_t>(i) * kGoldenRatio);
}

template <class A>
SHAKEDOWN_KERNEL A random_value(Uniform values, std::uint64_t key, Index i) {
  const auto bits = static_cast<std::int64_t>(random_bits(key, i));
  const A unit = static_cast<A>(bits) * static_cast<A>(0x1p-63);  // From -1 to 1.
  return multiply_add(static_cast<A>(values.spread), unit, static_cast<A>(values.centre));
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

template <class Exec, class T>
class Input : public Op {
 public:
  Input(Exec& exec, const OpSpec& spec) : exec_(exec), tokens_(spec.node.tokens) {}

  void forward(const Operands& tensors) override {
    const TensorView out = tensors.output;
    if (tokens_ > 0)
      return exec_.for_each(out.elements,
                            FillIds{out.as<std::int32_t>(), tokens_, tensors.data_key});
    fill_randomly<T>(exec_, out, kUnitVariance, tensors.data_key);
  }
  void backward(const Operands& /*tensors*/) override {}

 private:
  Exec& exec_;
  Index tokens_;
};

template <class T>
struct DrawMask {
  T* mask;
  std::uint64_t threshold;
  std::uint64_t key;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    mask[i] = static_cast<T>(random_bits(key, i) < threshold ? 0.0F : 1.0F);
  }
};

template <class T>
struct ApplyMask {
  const T* in;
  const T* mask;
  T* out;
  Wide<T> scale;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    out[i] = static_cast<T>(static_cast<Wide<T>>(in[i]) * static_cast<Wide<T>>(mask[i]) * scale);
  }
};

template <class Exec, class T>
class Dropout : public Op {
 public:
  Dropout(Exec& exec, const OpSpec& spec) : exec_(exec), probability_(spec.node.probability) {}

  void forward(const Operands& tensors) override {
    const TensorView mask = tensors.saved[0];
    const auto threshold = static_cast<std::uint64_t>(probability_ * 0x1p64);
    exec_.for_each(mask.elements, DrawMask<T>{mask.as<T>(), threshold, tensors.data_key});
    apply(tensors.inputs[0], mask, tensors.output);
  }
  void backward(const Operands& tensors) override {
    apply(tensors.output_gradient, tensors.saved[0], tensors.input_gradients[0]);
  }

 private:
  void apply(TensorView in, TensorView mask, TensorView out) {
    exec_.for_each(out.elements, ApplyMask<T>{in.as<T>(), mask.as<T>(), out.as<T>(),
                                              static_cast<Wide<T>>(1 / (1 - probability_))});
  }

  Exec& exec_;
  double probability_;
};

template <class T>
struct SquaredError {
  using Sums = TwoSums<T, 1>;
  const T* predicted;
  const Wide<T>* target;
  Totals<1> totals{};

  SHAKEDOWN_KERNEL int constants(Index /*sample*/) const { return 0; }
  SHAKEDOWN_KERNEL Wide<T> fetch(Place at) const {
    return static_cast<Wide<T>>(predicted[at.element]) - target[at.element];
  }
  SHAKEDOWN_KERNEL void apply(int /*none*/, Wide<T> error, Place /*at*/, Sums& sums,
                              Counts<1>& /*none*/) const {
    sums.first[0] += error * error;
  }
};

// Finishes a sweep by storing its first sum, times a factor.
template <class T>
struct StoreSum {
  T* out;
  double factor;

  SHAKEDOWN_KERNEL void operator()(Index channel, double sum, double /*unused*/) const {
    out[channel] = static_cast<T>(static_cast<Wide<T>>(sum * factor));
  }
};

template <class T>
struct ErrorGradient {
  const T* predicted;
  const Wide<T>* target;
  T* out;
  Wide<T> factor;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    out[i] = static_cast<T>((static_cast<Wide<T>>(predicted[i]) - target[i]) * factor);
  }
};

// The output holds each sample's loss; the gradient is that of their mean, times the loss scale.
template <class Exec, class T>
class MeanSquaredError : public Op {
 public:
  MeanSquaredError(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        samples_{1, spec.graph.batch, count_elements(spec.input_shape())},
        loss_scale_(spec.graph.loss_scale()) {}

  void forward(const Operands& tensors) override {
    auto* target = tensors.saved[0].as<Wide<T>>();
    fill_randomly<Wide<T>>(exec_, tensors.saved[0], kUnitVariance, tensors.data_key);
    exec_.template sweep<1>(
        samples_, SquaredError<T>{tensors.inputs[0].as<T>(), target},
        StoreSum<Wide<T>>{tensors.output.as<Wide<T>>(), 1 / static_cast<double>(samples_.inner)});
  }

  void backward(const Operands& tensors) override {
    const auto factor =
        static_cast<Wide<T>>(2 * loss_scale_ / static_cast<double>(samples_.elements()));
    exec_.for_each(samples_.elements(),
                   ErrorGradient<T>{tensors.inputs[0].as<T>(), tensors.saved[0].as<Wide<T>>(),
                                    tensors.input_gradients[0].as<T>(), factor});
  }

 private:
  Exec& exec_;
  Channels samples_;
  double loss_scale_;
};

}  // namespace shakedown
