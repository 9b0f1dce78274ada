// Generated values, and the two ends of a model that generate theirs: the input and the loss.
#pragma once

#include "proto/mix.h"
#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

inline constexpr Uniform kUnitVariance{0, 1.7320508075688772};

template <class T>
struct Fill {
  T* out = nullptr;
  Uniform values;
  std::uint64_t key = 0;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    using A = Wide<T>;
    const auto bits =
        static_cast<std::int64_t>(mix(key + static_cast<std::uint64_t>(i) * kGoldenRatio));
    const A unit = static_cast<A>(bits) * static_cast<A>(0x1p-63);  // From -1 to 1.
    out[i] = static_cast<T>(static_cast<A>(values.centre) + static_cast<A>(values.spread) * unit);
  }
};

template <class Exec, class T>
class Input : public Op {
 public:
  Input(Exec& exec, const OpSpec& /*spec*/) : exec_(exec) {}

  void forward(const Operands& tensors) override {
    exec_.for_each(tensors.output.elements,
                   Fill<T>{tensors.output.as<T>(), kUnitVariance, tensors.data_key});
  }
  void backward(const Operands& /*tensors*/) override {}

 private:
  Exec& exec_;
};

template <class T>
struct SquaredError {
  const T* predicted;
  const Wide<T>* target;

  SHAKEDOWN_KERNEL TwoSums<T, 1> operator()(Index element, Index /*sample*/) const {
    const Wide<T> error = static_cast<Wide<T>>(predicted[element]) - target[element];
    return {{error * error}, {}};
  }
};

// Finishes sum_channels by storing its first sum, times a factor.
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
    exec_.for_each(samples_.elements(), Fill<Wide<T>>{target, kUnitVariance, tensors.data_key});
    exec_.template sum_channels<1>(
        samples_, SquaredError<T>{tensors.inputs[0].as<T>(), target},
        StoreSum<Wide<T>>{tensors.output.as<Wide<T>>(), 1 / static_cast<double>(samples_.inner)});
  }

  void backward(const Operands& tensors) override {
    const auto factor =
        static_cast<Wide<T>>(2 * loss_scale_ / static_cast<double>(samples_.elements()));
    exec_.for_each(samples_.elements(),
                   ErrorGradient<T>{tensors.inputs[0].as<T>(), tensors.saved[0].as<Wide<T>>(),
                                    tensors.input_gradient.as<T>(), factor});
  }

 private:
  Exec& exec_;
  Channels samples_;
  double loss_scale_;
};

}  // namespace shakedown
