// The layers that compute nothing. They draw an input, or move elements from their input or from a
// parameter to every sample.
#pragma once

#include <algorithm>

#include "worker/replica/ops/data.h"
#include "worker/replica/ops/layout.h"

namespace shakedown {

// Where a move takes one axis of its input. An axis of size 1 is repeated `length` times.
struct Axis {
  std::int64_t size = 1;
  std::int64_t start = 0;
  std::int64_t length = 1;
  std::int64_t stride = 1;  // In the output's logical order.
};

using Axes = std::vector<Axis>;

// Of a move that keeps the logical order of all elements.
inline Axes in_one_piece(const Dims& shape) {
  return {{.size = count_elements(shape), .length = count_elements(shape)}};
}

// Between where a sample's elements lie and PyTorch's logical order.
struct SampleOrder {
  SampleOrder(const Node& node, bool nhwc)
      : channels(nhwc ? node.shape[0] : 1), pixels(count_elements(node.shape) / channels) {}

  SHAKEDOWN_KERNEL Index elements() const { return channels * pixels; }
  SHAKEDOWN_KERNEL Index logical(Index i) const { return i % channels * pixels + i / channels; }
  SHAKEDOWN_KERNEL Index stored(Index i) const { return i % pixels * channels + i / pixels; }

  Index channels;
  Index pixels;
};

struct Route {
  SampleOrder in;
  SampleOrder out;
  std::array<Axis, kMaxAxes> axes{};  // The innermost first.
  int count = 0;
  Index repeats = 1;  // How many of a sample's outputs one input goes to.
  Index sharers = 1;  // How many samples read the same input.
};

template <class T>
struct MoveForward {
  const T* in;
  T* out;
  Route route;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index place = route.out.logical(i % route.out.elements());
    Index from = 0;
    Index stride = 1;
    for (int k = 0; k < route.count; ++k) {
      const Axis& axis = route.axes[k];
      if (axis.size > 1) from += (axis.start + place / axis.stride % axis.length) * stride;
      stride *= axis.size;
    }
    out[i] = in[i / route.out.elements() / route.sharers * stride + route.in.stored(from)];
  }
};

// Each input gathers its own gradients, so the order of the sum is fixed.
template <class T>
struct MoveBackward {
  const T* out_gradient;
  T* in_gradient;
  Route route;

  // Where an input goes on one of its repeats, or -1 if it is sliced off.
  SHAKEDOWN_KERNEL Index destination(Index from, Index repeat) const {
    Index place = 0;
    for (int k = 0; k < route.count; ++k) {
      const Axis& axis = route.axes[k];
      Index& rest = axis.size > 1 ? from : repeat;
      const Index size = axis.size > 1 ? axis.size : axis.length;
      const Index along = rest % size - axis.start;
      if (along < 0 || along >= axis.length) return -1;
      place += along * axis.stride;
      rest /= size;
    }
    return route.out.stored(place);
  }

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index from = route.in.logical(i % route.in.elements());
    const T* first = out_gradient + i / route.in.elements() * route.out.elements();
    double sum = 0;
    for (Index repeat = 0; repeat < route.repeats; ++repeat) {
      const Index place = destination(from, repeat);
      for (Index sample = 0; sample < route.sharers && place >= 0; ++sample)
        sum += static_cast<Wide<T>>(first[sample * route.out.elements() + place]);
    }
    in_gradient[i] = static_cast<T>(static_cast<Wide<T>>(sum));
  }
};

template <class Exec, class T>
class Move : public Op {
 public:
  Move(Exec& exec, const OpSpec& spec)
      : exec_(exec), of_parameter_(spec.node.inputs.empty()), route_(plan_route(spec)) {}

  void forward(const Operands& tensors) override {
    const TensorView in = of_parameter_ ? tensors.parameters[0] : tensors.inputs[0];
    exec_.for_each(tensors.output.elements,
                   MoveForward<T>{in.as<T>(), tensors.output.as<T>(), route_});
  }

  void backward(const Operands& tensors) override {
    const TensorView out =
        of_parameter_ ? tensors.parameter_gradients[0] : tensors.input_gradients[0];
    if (out.data != nullptr) {
      exec_.for_each(out.elements,
                     MoveBackward<T>{tensors.output_gradient.as<T>(), out.as<T>(), route_});
    }
    if (of_parameter_) return;
    for (const TensorView& unused : tensors.parameter_gradients)
      fill_randomly<Wide<T>>(exec_, unused, {0, 0}, 0);
  }

 private:
  static Route plan_route(const OpSpec& spec) {
    const Node& node = spec.node;
    const bool shared = node.inputs.empty();
    const Node& source = shared ? node : spec.graph.source(node);
    const Axes& axes = node.options<Axes>();
    Route route{.in = {source, !shared && source.channels_last()},
                .out = {node, node.channels_last()},
                .count = static_cast<int>(axes.size()),
                .sharers = shared ? spec.graph.batch : 1};
    std::ranges::reverse_copy(axes, route.axes.begin());
    for (const Axis& axis : axes) route.repeats *= axis.size == 1 ? axis.length : 1;
    return route;
  }

  Exec& exec_;
  bool of_parameter_;
  Route route_;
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

template <class Exec, class T>
Kernels<Exec> moves_kernels() {
  return {{"input", make_kernel<Input<Exec, T>>},    {"flatten", make_kernel<Move<Exec, T>>},
          {"reshape", make_kernel<Move<Exec, T>>},   {"permute", make_kernel<Move<Exec, T>>},
          {"slice", make_kernel<Move<Exec, T>>},     {"expand", make_kernel<Move<Exec, T>>},
          {"parameter", make_kernel<Move<Exec, T>>}, {"unused", make_kernel<Move<Exec, T>>}};
}

}  // namespace shakedown
