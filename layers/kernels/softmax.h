// Softmax over the features, its logarithm, and the loss that is built on it.
#pragma once

#include <cmath>

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/digest.h"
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

// The logits of each position, as so many groups of W classes. The target is compared and never
// used as an index, so that a corrupt one does no further harm.
template <class T, int W, class A = Wide<T>>
struct Logits {
  const T* values;
  const std::int32_t* target = nullptr;
  A* log_sums;
  Channels channels;

  SHAKEDOWN_KERNEL Index groups() const { return channels.count / W; }
  SHAKEDOWN_KERNEL Index place(Index row, Index group) const {
    return W > 1 ? row * channels.count + group * W : channels.element_of(group, row);
  }
};

template <class T, int W, class A = Wide<T>>
struct NegativeLogLikelihood {
  Logits<T, W> logits;
  A* out;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const auto read = [&](Index group) {
      return load<W>(logits.values + logits.place(row, group));
    };
    const A largest = team.max(logits.groups(), [&](Index group) {
      const Lanes<T, W> x = read(group);
      A most = x[0];
      for (int k = 1; k < W; ++k) most = std::fmax(most, x[k]);
      return most;
    });
    const Index target = logits.target[row];
    A own = 0;
    const A total = team.sum(logits.groups(), [&](Index group) {
      const Lanes<T, W> x = read(group);
      A sum = 0;
      for (int k = 0; k < W; ++k) {
        sum += std::exp(x[k] - largest);
        if (group * W + k == target) own = x[k];
      }
      return sum;
    });
    team.each(logits.groups(), [&](Index group) {
      if (group == 0) logits.log_sums[row] = largest + std::log(total);
      if (group == target / W) out[row] = largest - own + std::log(total);
    });
  }
};

template <class T, int W, class A = Wide<T>>
struct NegativeLogLikelihoodGradient {
  Logits<T, W> logits;
  T* in_gradient;
  A factor;
  Totals<2> totals;  // The digests of the logits and of their gradient.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Index row = W > 1 ? i / logits.groups() : logits.channels.value_of(i);
    const Index first = W > 1 ? (i - row * logits.groups()) * W : logits.channels.channel_of(i);
    const Packed<T, W> stored = fetch_packed<W>(logits.values + i * W);
    Lanes<T, W> x = widen(stored);
    for (int k = 0; k < W; ++k)
      x[k] = factor *
             (std::exp(x[k] - logits.log_sums[row]) - (first + k == logits.target[row] ? 1 : 0));
    store<W>(in_gradient + i * W, x);
    Counts<2> digests{};
    add_digest(digests[0], totals[0], stored, i * W);
    add_digest_of_stored<W>(digests[1], totals[1], in_gradient, i * W);
    return digests;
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
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.for_each_row(
          {channels_.per_channel(), channels_.count / W},
          NegativeLogLikelihood<T, W>{logits<W>(tensors), tensors.output.as<Wide<T>>()});
    });
  }
  void backward(const Operands& tensors) override {
    const TensorView out = tensors.input_gradients[0];
    with_lanes<T>(channels_.adjacent(), [&]<int W>() {
      exec_.tally(out.elements / W, NegativeLogLikelihoodGradient<T, W>{
                                        logits<W>(tensors),
                                        out.as<T>(),
                                        factor_,
                                        {tensors.inputs[0].claim<W>(), out.claim<W>()}});
    });
  }

 private:
  template <int W>
  Logits<T, W> logits(const Operands& tensors) const {
    return {tensors.inputs[0].as<T>(), tensors.saved[0].as<std::int32_t>(),
            tensors.saved[1].as<Wide<T>>(), channels_};
  }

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
