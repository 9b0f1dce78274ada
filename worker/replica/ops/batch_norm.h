// Batch norm in training mode. Each pass is one reduction, which leaves a few coefficients for each
// channel in scratch memory, and one sweep that applies them.
#pragma once

#include <algorithm>
#include <cmath>

#include "worker/replica/ops/layout.h"

namespace shakedown {

// PyTorch's defaults.
inline constexpr double kBatchNormEpsilon = 1e-5;
inline constexpr double kBatchNormMomentum = 0.1;

// For each channel: result = of_input * x + of_gradient * dy + constant.
template <class A>
struct Coefficients {
  A* of_input;
  A* of_gradient;
  A* constant;
};

// Measured from each channel's first value, so that a large mean does not swamp the variance.
template <class T, int W>
struct Moments {
  const T* in;
  Index inner;

  SHAKEDOWN_KERNEL TwoSums<T, W> operator()(Index element, Index channel) const {
    const Lanes<T, W> pivot = load<W>(in + channel * inner);
    TwoSums<T, W> sums{load<W>(in + element), {}};
    for (int k = 0; k < W; ++k) {
      sums.first[k] -= pivot[k];
      sums.second[k] = sums.first[k] * sums.first[k];
    }
    return sums;
  }
};

template <class T, class A = Wide<T>>
struct FinishMoments {
  const T* in;
  const A* weight;
  const A* bias;
  A* running_mean;
  A* running_variance;
  A* mean;
  A* inverse_deviation;
  Coefficients<A> result;
  Channels channels;

  SHAKEDOWN_KERNEL void operator()(Index c, double sum, double squares) const {
    const auto count = static_cast<double>(channels.per_channel());
    const double offset = sum / count;
    const double average = static_cast<A>(in[c * channels.inner]) + offset;
    const double variance = std::max(squares / count - offset * offset, 0.0);
    const double inverse = 1 / std::sqrt(variance + kBatchNormEpsilon);
    const double unbiased = variance * count / (count - 1);
    running_mean[c] += static_cast<A>(kBatchNormMomentum * (average - running_mean[c]));
    running_variance[c] += static_cast<A>(kBatchNormMomentum * (unbiased - running_variance[c]));
    mean[c] = static_cast<A>(average);
    inverse_deviation[c] = static_cast<A>(inverse);
    result.of_input[c] = static_cast<A>(weight[c] * inverse);
    result.constant[c] = static_cast<A>(bias[c] - average * weight[c] * inverse);
  }
};

template <class T, int W>
struct GradientSums {
  const T* in;
  const T* gradient;
  const Wide<T>* mean;

  SHAKEDOWN_KERNEL TwoSums<T, W> operator()(Index element, Index channel) const {
    const Lanes<T, W> average = load<W>(mean + channel);
    TwoSums<T, W> sums{load<W>(gradient + element), load<W>(in + element)};
    for (int k = 0; k < W; ++k) sums.second[k] = sums.first[k] * (sums.second[k] - average[k]);
    return sums;
  }
};

template <class A>
struct FinishGradientSums {
  const A* weight;
  const A* mean;
  const A* inverse_deviation;
  A* weight_gradient;
  A* bias_gradient;
  Coefficients<A> result;
  double count;

  SHAKEDOWN_KERNEL void operator()(Index c, double sum, double correlation) const {
    const double inverse = inverse_deviation[c];
    const double gain = weight[c] * inverse;
    const double slope = -gain * inverse * inverse * correlation / count;
    weight_gradient[c] = static_cast<A>(correlation * inverse);
    bias_gradient[c] = static_cast<A>(sum);
    result.of_input[c] = static_cast<A>(slope);
    result.of_gradient[c] = static_cast<A>(gain);
    result.constant[c] = static_cast<A>(-gain * sum / count - slope * mean[c]);
  }
};

template <class T, int W, bool kWithGradient>
struct ApplyCoefficients {
  const T* in;
  const T* gradient;
  T* out;
  Coefficients<Wide<T>> coefficients;
  Channels channels;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index channel = channels.channel_of(i * W);
    Lanes<T, W> result = load<W>(coefficients.constant + channel);
    accumulate(result, load<W>(coefficients.of_input + channel), load<W>(in + i * W));
    if constexpr (kWithGradient) {
      accumulate(result, load<W>(coefficients.of_gradient + channel), load<W>(gradient + i * W));
    }
    store<W>(out + i * W, result);
  }

  static SHAKEDOWN_KERNEL void accumulate(Lanes<T, W>& sum, const Lanes<T, W>& factor,
                                          const Lanes<T, W>& value) {
    for (int k = 0; k < W; ++k) sum[k] += factor[k] * value[k];
  }
};

template <class Exec, class T>
class BatchNorm : public Op {
 public:
  BatchNorm(Exec& exec, const OpSpec& spec)
      : exec_(exec), channels_(channels_of(spec.graph, spec.node.shape)) {}

  void forward(const Operands& tensors) override {
    const T* in = tensors.inputs[0].as<T>();
    const FinishMoments<T> finish{in,
                                  tensors.parameters[0].as<A>(),
                                  tensors.parameters[1].as<A>(),
                                  tensors.buffers[0].as<A>(),
                                  tensors.buffers[1].as<A>(),
                                  tensors.saved[0].as<A>(),
                                  tensors.saved[1].as<A>(),
                                  coefficients(),
                                  channels_};
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.template sum_channels<W>(channels_, Moments<T, W>{in, channels_.inner}, finish);
      exec_.for_each(channels_.elements() / W,
                     ApplyCoefficients<T, W, false>{in, nullptr, tensors.output.as<T>(),
                                                    finish.result, channels_});
    });
  }

  void backward(const Operands& tensors) override {
    const T* in = tensors.inputs[0].as<T>();
    const T* gradient = tensors.output_gradient.as<T>();
    T* out = tensors.input_gradients[0].as<T>();
    const FinishGradientSums<A> finish{tensors.parameters[0].as<A>(),
                                       tensors.saved[0].as<A>(),
                                       tensors.saved[1].as<A>(),
                                       tensors.parameter_gradients[0].as<A>(),
                                       tensors.parameter_gradients[1].as<A>(),
                                       coefficients(),
                                       static_cast<double>(channels_.per_channel())};
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.template sum_channels<W>(channels_, GradientSums<T, W>{in, gradient, finish.mean},
                                     finish);
      if (out == nullptr) return;
      exec_.for_each(channels_.elements() / W,
                     ApplyCoefficients<T, W, true>{in, gradient, out, finish.result, channels_});
    });
  }

 private:
  using A = Wide<T>;

  Coefficients<A> coefficients() {
    const Index count = channels_.count;
    A* memory = static_cast<A*>(exec_.scratch(3 * count * Index{sizeof(A)}));
    return {memory, memory + count, memory + 2 * count};
  }

  Exec& exec_;
  Channels channels_;
};

}  // namespace shakedown
