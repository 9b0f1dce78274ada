#pragma once

#include <memory>
#include <utility>

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/digest.h"
#include "worker/replica/ops/layout.h"

namespace shakedown {

template <class T, int W>
struct AddBias {
  T* values;
  const T* bias;
  Channels channels;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index channel = channels.channel_of(i * W);
    Lanes<T, W> lanes = load<W>(values + i * W);
    for (int k = 0; k < W; ++k) lanes[k] += static_cast<Wide<T>>(bias[channel + k]);
    store<W>(values + i * W, lanes);
  }
};

template <class T, int W>
struct SumValues {
  using Sums = TwoSums<T, W>;
  const T* values;
  Totals<1> totals{};  // Their digest.

  SHAKEDOWN_KERNEL auto reads() const { return std::array{values}; }
  SHAKEDOWN_KERNEL int constants(Index /*channel*/) const { return 0; }
  SHAKEDOWN_KERNEL Packed<T, W> fetch(Place at) const {
    return fetch_packed<W>(values + at.element);
  }
  SHAKEDOWN_KERNEL void apply(int /*none*/, const Packed<T, W>& stored, Place at, Sums& sums,
                              Counts<1>& digests) const {
    const Lanes<T, W> more = widen(stored);
    for (int k = 0; k < W; ++k) sums.first[k] += more[k];
    add_digest(digests[0], totals[0], stored, at.element);
  }
};

// Adds the second parameter to each channel of another op's output.
template <class Exec, class T>
class WithBias : public Op {
 public:
  WithBias(Exec& exec, const OpSpec& spec, std::unique_ptr<Op> inner)
      : exec_(exec), channels_(channels_of(spec.graph, spec.node)), inner_(std::move(inner)) {}

  void forward(const Operands& tensors) override {
    const bool taken = inner_->take_bias(tensors.parameters[1]);
    inner_->forward(tensors);
    if (taken) return;
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.for_each(
          channels_.elements() / W,
          AddBias<T, W>{tensors.output.as<T>(), tensors.parameters[1].as<T>(), channels_});
    });
  }

  void backward(const Operands& tensors) override {
    inner_->backward(tensors);
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      const TensorView gradient = tensors.output_gradient;
      exec_.template sweep<W>(channels_, SumValues<T, W>{gradient.as<T>(), {gradient.claim<W>()}},
                              StoreSum<T>{tensors.parameter_gradients[1].as<T>(), 1});
    });
  }

  std::string algorithm() const override { return inner_->algorithm(); }
  std::string gap() const override { return inner_->gap(); }

 private:
  Exec& exec_;
  Channels channels_;
  std::unique_ptr<Op> inner_;
};

}  // namespace shakedown
