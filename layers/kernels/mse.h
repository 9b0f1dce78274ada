#pragma once

#include "worker/replica/ops/data.h"

namespace shakedown {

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

template <class Exec, class T>
Kernels<Exec> mse_kernels() {
  return {{"mse", make_kernel<MeanSquaredError<Exec, T>>}};
}

}  // namespace shakedown
