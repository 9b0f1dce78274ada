// Layer norm over the features.
#pragma once

#include <cmath>

#include "worker/replica/ops/layout.h"
#include "worker/replica/ops/row.h"

namespace shakedown {

inline constexpr double kLayerNormEpsilon = 1e-5;  // PyTorch's default.

// What both passes read.
template <class T, class A = Wide<T>>
struct NormalisedRows {
  const T* in;
  const A* weight;
  A* mean;
  A* inverse_deviation;
  Channels channels;

  SHAKEDOWN_KERNEL A normalised(Index row, A x) const {
    return (x - mean[row]) * inverse_deviation[row];
  }
};

template <class T, class A = Wide<T>>
struct LayerNormForward {
  NormalisedRows<T> rows;
  const A* bias;
  T* out;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Index count = rows.channels.count;
    const Row<const T> x(rows.in, rows.channels, row);
    const Row<T> y(out, rows.channels, row);
    const A mean = team.sum(count, [&](Index c) { return x[c]; }) / static_cast<A>(count);
    const A squares = team.sum(count, [&](Index c) { return (x[c] - mean) * (x[c] - mean); });
    const A inverse =
        1 / std::sqrt(squares / static_cast<A>(count) + static_cast<A>(kLayerNormEpsilon));
    team.each(1, [&](Index /*first*/) {
      rows.mean[row] = mean;
      rows.inverse_deviation[row] = inverse;
    });
    team.each(count,
              [&](Index c) { y.set(c, (x[c] - mean) * inverse * rows.weight[c] + bias[c]); });
  }
};

template <class T, class A = Wide<T>>
struct LayerNormBackward {
  NormalisedRows<T> rows;
  const T* out_gradient;
  T* in_gradient;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    const Index count = rows.channels.count;
    const Row<const T> x(rows.in, rows.channels, row);
    const Row<const T> dy(out_gradient, rows.channels, row);
    const Row<T> dx(in_gradient, rows.channels, row);
    const auto pull = [&](Index c) { return dy[c] * rows.weight[c]; };
    const A shift = team.sum(count, pull);
    const A slope = team.sum(count, [&](Index c) { return pull(c) * rows.normalised(row, x[c]); });
    team.each(count, [&](Index c) {
      const A common = (shift + slope * rows.normalised(row, x[c])) / static_cast<A>(count);
      dx.set(c, (pull(c) - common) * rows.inverse_deviation[row]);
    });
  }
};

template <class T, class A = Wide<T>>
struct LayerNormSums {
  NormalisedRows<T> rows;
  const T* out_gradient;

  SHAKEDOWN_KERNEL TwoSums<T, 1> operator()(Index element, Index /*channel*/) const {
    const auto dy = static_cast<A>(out_gradient[element]);
    const A x = rows.normalised(rows.channels.value_of(element), static_cast<A>(rows.in[element]));
    return {{dy * x}, {dy}};
  }
};

template <class A>
struct StoreBothSums {
  A* first;
  A* second;

  SHAKEDOWN_KERNEL void operator()(Index channel, double one, double other) const {
    first[channel] = static_cast<A>(one);
    second[channel] = static_cast<A>(other);
  }
};

template <class Exec, class T>
class LayerNorm : public Op {
 public:
  LayerNorm(Exec& exec, const OpSpec& spec)
      : exec_(exec), channels_(channels_of(spec.graph, spec.node.shape)) {}

  void forward(const Operands& tensors) override {
    exec_.for_each_row(
        channels_.per_channel(),
        LayerNormForward<T>{rows(tensors), tensors.parameters[1].as<A>(), tensors.output.as<T>()});
  }

  void backward(const Operands& tensors) override {
    const T* gradient = tensors.output_gradient.as<T>();
    exec_.template sum_channels<1>(channels_, LayerNormSums<T>{rows(tensors), gradient},
                                   StoreBothSums<A>{tensors.parameter_gradients[0].as<A>(),
                                                    tensors.parameter_gradients[1].as<A>()});
    if (T* out = tensors.input_gradients[0].as<T>())
      exec_.for_each_row(channels_.per_channel(),
                         LayerNormBackward<T>{rows(tensors), gradient, out});
  }

 private:
  using A = Wide<T>;

  NormalisedRows<T> rows(const Operands& tensors) const {
    return {tensors.inputs[0].as<T>(), tensors.parameters[0].as<A>(), tensors.saved[0].as<A>(),
            tensors.saved[1].as<A>(), channels_};
  }

  Exec& exec_;
  Channels channels_;
};

}  // namespace shakedown
