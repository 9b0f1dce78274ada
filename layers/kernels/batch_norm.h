// Batch norm in training mode. Each pass is one reduction, which leaves a few coefficients for each
// channel, and one sweep that applies them. The same kernels run it alone and as a Fusion, so both
// give the same bits.
#pragma once

#include <algorithm>
#include <cmath>

#include "worker/replica/ops/batch_norm_sweeps.h"
#include "worker/replica/ops/layout.h"

namespace shakedown {

// PyTorch's defaults.
inline constexpr double kBatchNormEpsilon = 1e-5;
inline constexpr double kBatchNormMomentum = 0.1;

// Measured from each channel's first value, so that a large mean does not swamp the variance.
template <class T, int W>
struct Moments {
  using Sums = TwoSums<T, W>;
  const T* in;
  Index inner;
  Totals<1> totals;  // The input's digest.

  SHAKEDOWN_KERNEL auto reads() const { return std::array{in}; }
  SHAKEDOWN_KERNEL Lanes<T, W> constants(Index channel) const {
    return load<W>(in + channel * inner);
  }
  SHAKEDOWN_KERNEL Packed<T, W> fetch(Place at) const { return fetch_packed<W>(in + at.element); }
  SHAKEDOWN_KERNEL void apply(const Lanes<T, W>& pivot, const Packed<T, W>& stored, Place at,
                              Sums& sums, Counts<1>& digests) const {
    const Lanes<T, W> x = widen(stored);
    for (int k = 0; k < W; ++k) {
      sums.first[k] += x[k] - pivot[k];
      sums.second[k] = multiply_add(x[k] - pivot[k], x[k] - pivot[k], sums.second[k]);
    }
    add_digest(digests[0], totals[0], stored, at.element);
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

template <class Exec, class T>
class BatchNorm : public Op {
 public:
  BatchNorm(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.node)),
        coefficients_(exec.allocate(2 * 3 * channels_.count * Index{sizeof(A)})) {}

  void forward(const Operands& tensors) override {
    const TensorView in = tensors.inputs[0];
    const FinishMoments<T> finish{in.as<T>(),
                                  tensors.parameters[0].as<A>(),
                                  tensors.parameters[1].as<A>(),
                                  tensors.buffers[0].as<A>(),
                                  tensors.buffers[1].as<A>(),
                                  tensors.saved[0].as<A>(),
                                  tensors.saved[1].as<A>(),
                                  coefficients(Pass::forward),
                                  channels_};
    const FusedOperands& fused = tensors.fused;
    const bool relu = fused.activation.data != nullptr;
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.template sweep<W>(channels_,
                              Moments<T, W>{in.as<T>(), channels_.inner, {in.claim<W>()}}, finish);
      const Totals<3> digests = {relu ? tensors.output.claim<W>() : nullptr,
                                 fused.residual.claim<W>(), fused.sum.claim<W>()};
      const TensorView out = relu ? fused.activation : tensors.output;
      exec_.template sweep<W>(
          channels_, Normalise<T, W>{in.as<T>(), fused.residual.as<T>(), out.as<T>(), finish.result,
                                     relu, digests});
    });
  }

  void backward(const Operands& tensors) override {
    const T* in = tensors.inputs[0].as<T>();
    T* out = tensors.input_gradients[0].as<T>();
    const FinishGradientSums<A> finish{tensors.parameters[0].as<A>(),
                                       tensors.saved[0].as<A>(),
                                       tensors.saved[1].as<A>(),
                                       tensors.parameter_gradients[0].as<A>(),
                                       tensors.parameter_gradients[1].as<A>(),
                                       coefficients(Pass::backward),
                                       static_cast<double>(channels_.per_channel())};
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      const GradientSums<T, W> sums = gradient_sums<W>(tensors);
      exec_.template sweep<W>(channels_, sums, finish);
      if (out == nullptr) return;
      const TensorView gradient =
          sums.gate.is_on() ? tensors.fused.activation_gradient : tensors.output_gradient;
      exec_.template sweep<W>(
          channels_,
          InputGradient<T, W>{
              in, gradient.as<T>(), out, sums.gate, finish.result, {gradient.claim<W>()}});
    });
  }

 private:
  using A = Wide<T>;

  // A ReLU that follows directly is worked out again from the input. Otherwise its gradient is
  // stored.
  template <int W>
  GradientSums<T, W> gradient_sums(const Operands& tensors) const {
    const FusedOperands& fused = tensors.fused;
    GradientSums<T, W> sums{tensors.inputs[0].as<T>(), tensors.saved[0].as<A>()};
    const bool two_terms = fused.terms[0].data != nullptr;
    if (fused.activation.data == nullptr) {
      sums.gradient = tensors.output_gradient.as<T>();
    } else if (fused.sum.data == nullptr && !two_terms) {
      sums.gradient = fused.activation_gradient.as<T>();
      sums.gate = {coefficients(Pass::forward)};
      sums.totals[0] = tensors.output_gradient.claim<W>();
    } else {
      const TensorView first = two_terms ? fused.terms[0] : fused.activation_gradient;
      sums.gradient = first.as<T>();
      sums.second_term = fused.terms[1].as<T>();
      sums.activation = fused.activation.as<T>();
      sums.gated = tensors.output_gradient.as<T>();
      sums.totals = {two_terms ? fused.activation_gradient.claim<W>() : nullptr, first.claim<W>(),
                     fused.terms[1].claim<W>(), fused.activation.claim<W>()};
    }
    return sums;
  }

  Coefficients<A> coefficients(Pass pass) const {
    const Index count = channels_.count;
    A* memory = reinterpret_cast<A*>(coefficients_.get()) + (pass == Pass::forward ? 0 : 3 * count);
    return {memory, memory + count, memory + 2 * count};
  }

  Exec& exec_;
  Channels channels_;
  Memory coefficients_;
};

template <class Exec, class T>
Kernels<Exec> batch_norm_kernels() {
  return {{"batch_norm", make_kernel<BatchNorm<Exec, T>>}};
}

}  // namespace shakedown
