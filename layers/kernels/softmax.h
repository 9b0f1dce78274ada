// Softmax over the features, its logarithm, and the loss that is built on it.
#pragma once

#include <cmath>

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/layout.h"
#include "worker/replica/ops/row.h"

namespace shakedown {

// Measured from the largest value, so that no exponential overflows.
template <class T, class A = Wide<T>>
struct Exponentials {
  template <class Team>
  SHAKEDOWN_KERNEL Exponentials(Row<const T> row, Index count, const Team& team)
      : x(row),
        largest(team.max(count, [&](Index c) { return x[c]; })),
        total(team.sum(count, [&](Index c) { return std::exp(x[c] - largest); })) {}

  SHAKEDOWN_KERNEL A probability(Index c) const { return std::exp(x[c] - largest) / total; }
  SHAKEDOWN_KERNEL A logarithm(Index c) const { return x[c] - largest - std::log(total); }

  Row<const T> x;
  A largest;
  A total;
};

template <class T>
struct SoftmaxForward {
  const T* in;
  T* out;
  Channels channels;
  bool logarithm = false;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Exponentials<T> softmax({in, channels, row}, channels.count, team);
    const Row<T> y(out, channels, row);
    team.each(channels.count, [&](Index c) {
      y.set(c, logarithm ? softmax.logarithm(c) : softmax.probability(c));
    });
  }
};

template <class T>
struct SoftmaxBackward {
  const T* out;
  const T* out_gradient;
  T* in_gradient;
  Channels channels;
  bool logarithm = false;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Row<const T> y(out, channels, row);
    const Row<const T> dy(out_gradient, channels, row);
    const Row<T> dx(in_gradient, channels, row);
    const Wide<T> sum =
        team.sum(channels.count, [&](Index c) { return logarithm ? dy[c] : y[c] * dy[c]; });
    team.each(channels.count, [&](Index c) {
      dx.set(c, logarithm ? dy[c] - std::exp(y[c]) * sum : y[c] * (dy[c] - sum));
    });
  }
};

template <class Exec, class T>
class Softmax : public Op {
 public:
  Softmax(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.node)),
        logarithm_(spec.node.is("log_softmax")) {}

  void forward(const Operands& tensors) override {
    exec_.for_each_row(channels_.per_channel(),
                       SoftmaxForward<T>{tensors.inputs[0].as<T>(), tensors.output.as<T>(),
                                         channels_, logarithm_});
  }
  void backward(const Operands& tensors) override {
    exec_.for_each_row(
        channels_.per_channel(),
        SoftmaxBackward<T>{tensors.output.as<T>(), tensors.output_gradient.as<T>(),
                           tensors.input_gradients[0].as<T>(), channels_, logarithm_});
  }

 private:
  Exec& exec_;
  Channels channels_;
  bool logarithm_;
};

// The target is compared and never used as an index, so that a corrupt one does no further harm.
template <class T>
struct NegativeLogLikelihood {
  const T* in;
  const std::int32_t* target = nullptr;
  Wide<T>* out;
  Channels channels;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Exponentials<T> softmax({in, channels, row}, channels.count, team);
    team.each(channels.count, [&](Index c) {
      if (c == target[row]) out[row] = softmax.largest - softmax.x[c] + std::log(softmax.total);
    });
  }
};

template <class T>
struct NegativeLogLikelihoodGradient {
  const T* in;
  const std::int32_t* target = nullptr;
  T* in_gradient;
  Channels channels;
  Wide<T> factor;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Exponentials<T> softmax({in, channels, row}, channels.count, team);
    const Row<T> dx(in_gradient, channels, row);
    team.each(channels.count, [&](Index c) {
      dx.set(c, factor * (softmax.probability(c) - (c == target[row] ? 1 : 0)));
    });
  }
};

// The output holds each position's loss; the gradient is that of their mean, times the loss scale.
template <class Exec, class T>
class CrossEntropy : public Op {
 public:
  CrossEntropy(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.graph.source(spec.node))),
        factor_(static_cast<Wide<T>>(spec.graph.loss_scale() /
                                     static_cast<double>(channels_.per_channel()))) {}

  void forward(const Operands& tensors) override {
    auto* target = tensors.saved[0].as<std::int32_t>();
    exec_.for_each(channels_.per_channel(), FillIds{target, channels_.count, tensors.data_key});
    exec_.for_each_row(channels_.per_channel(),
                       NegativeLogLikelihood<T>{tensors.inputs[0].as<T>(), target,
                                                tensors.output.as<Wide<T>>(), channels_});
  }
  void backward(const Operands& tensors) override {
    exec_.for_each_row(channels_.per_channel(),
                       NegativeLogLikelihoodGradient<T>{
                           tensors.inputs[0].as<T>(), tensors.saved[0].as<std::int32_t>(),
                           tensors.input_gradients[0].as<T>(), channels_, factor_});
  }

 private:
  Exec& exec_;
  Channels channels_;
  Wide<T> factor_;
};

template <class Exec, class T>
Kernels<Exec> softmax_kernels() {
  return {{"softmax", make_kernel<Softmax<Exec, T>>},
          {"log_softmax", make_kernel<Softmax<Exec, T>>},
          {"cross_entropy", make_kernel<CrossEntropy<Exec, T>>}};
}

}  // namespace shakedown
