#pragma once

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/digest.h"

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

template <class T, int W>
struct ErrorGradient {
  const T* predicted;
  const Wide<T>* target;
  T* out;
  Wide<T> factor;
  Totals<2> totals;  // The digests of the first two.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Packed<T, W> stored = fetch_packed<W>(predicted + i * W);
    const Packed<Wide<T>, W> wanted = fetch_packed<W>(target + i * W);
    Lanes<T, W> error = widen(stored);
    for (int k = 0; k < W; ++k) error[k] = (error[k] - wanted.values[k]) * factor;
    store<W>(out + i * W, error);
    Counts<2> digests{};
    add_digest(digests[0], totals[0], stored, i * W);
    add_digest(digests[1], totals[1], wanted, i * W);
    return digests;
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
    const TensorView predicted = tensors.inputs[0];
    const TensorView target = tensors.saved[0];
    with_lanes<T>(predicted.elements, [&]<int W>() {
      exec_.tally(predicted.elements / W,
                  ErrorGradient<T, W>{predicted.as<T>(),
                                      target.as<Wide<T>>(),
                                      tensors.input_gradients[0].as<T>(),
                                      factor,
                                      {predicted.claim<W>(), target.claim<W>()}});
    });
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
