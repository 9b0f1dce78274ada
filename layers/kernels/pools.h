// Max and average pooling, with PyTorch's conventions: the first of equal maxima gets the gradient,
// and padding counts in an average.
#pragma once

#include <cmath>

#include "worker/replica/ops/sliding.h"

namespace shakedown {

// The element that wins the window of an output point.
template <class T>
SHAKEDOWN_KERNEL Index find_maximum(const T* in, const Sliding& sliding, const Image::Point& at) {
  const Sliding::Area area = sliding.covered_by(at.y, at.x);
  Index best = sliding.in.at(at.sample, at.channel, area.y0, area.x0);
  auto largest = static_cast<Wide<T>>(in[best]);
  for (Index y = area.y0; y < area.y1; ++y) {
    for (Index x = area.x0; x < area.x1; ++x) {
      const Index element = sliding.in.at(at.sample, at.channel, y, x);
      const auto value = static_cast<Wide<T>>(in[element]);
      if (value > largest || std::isnan(value)) {
        largest = value;
        best = element;
      }
    }
  }
  return best;
}

template <class T>
struct PoolForward {
  const T* in;
  T* out;
  Sliding sliding;
  bool maximum = false;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Image::Point at = sliding.out.point(i);
    if (maximum) {
      out[i] = in[find_maximum(in, sliding, at)];
      return;
    }
    const Sliding::Area area = sliding.covered_by(at.y, at.x);
    Wide<T> sum = 0;
    for (Index y = area.y0; y < area.y1; ++y) {
      for (Index x = area.x0; x < area.x1; ++x) {
        sum += static_cast<Wide<T>>(in[sliding.in.at(at.sample, at.channel, y, x)]);
      }
    }
    out[i] = static_cast<T>(sum / static_cast<Wide<T>>(sliding.taps()));
  }
};

template <class T>
struct PoolBackward {
  const T* in;
  const T* out_gradient;
  T* in_gradient;
  Sliding sliding;
  bool maximum = false;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Image::Point at = sliding.in.point(i);
    const Sliding::Area area = sliding.covering(at.y, at.x);
    Wide<T> sum = 0;
    for (Index y = area.y0; y < area.y1; ++y) {
      for (Index x = area.x0; x < area.x1; ++x) {
        if (maximum && find_maximum(in, sliding, {at.sample, at.channel, y, x}) != i) continue;
        sum += static_cast<Wide<T>>(out_gradient[sliding.out.at(at.sample, at.channel, y, x)]);
      }
    }
    in_gradient[i] = static_cast<T>(maximum ? sum : sum / static_cast<Wide<T>>(sliding.taps()));
  }
};

// The backward pass of an average over a whole image whose channels come last.
template <class T, int W>
struct SpreadGradient {
  const T* out_gradient;
  T* in_gradient;
  Index groups;  // Of W channels.
  Index pixels;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    Lanes<T, W> share = load<W>(out_gradient + (i / (groups * pixels) * groups + i % groups) * W);
    for (int k = 0; k < W; ++k) share[k] /= static_cast<Wide<T>>(pixels);
    store<W>(in_gradient + i * W, share);
  }
};

template <class Exec, class T>
class Pool : public Op {
 public:
  Pool(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        sliding_(spec),
        maximum_(spec.node.is("max_pool")),
        global_(spec.node.is("global_avg_pool")) {}

  void forward(const Operands& tensors) override {
    exec_.for_each(
        sliding_.out.elements(),
        PoolForward<T>{tensors.inputs[0].as<T>(), tensors.output.as<T>(), sliding_, maximum_});
  }

  void backward(const Operands& tensors) override {
    constexpr int kLanes = kFullLanes<T>;
    const Image& in = sliding_.in;
    if (global_ && in.channels_last && in.channels % kLanes == 0) {
      return exec_.for_each(in.elements() / kLanes,
                            SpreadGradient<T, kLanes>{tensors.output_gradient.as<T>(),
                                                      tensors.input_gradients[0].as<T>(),
                                                      in.channels / kLanes, in.pixels()});
    }
    exec_.for_each(sliding_.in.elements(),
                   PoolBackward<T>{tensors.inputs[0].as<T>(), tensors.output_gradient.as<T>(),
                                   tensors.input_gradients[0].as<T>(), sliding_, maximum_});
  }

 private:
  Exec& exec_;
  Sliding sliding_;
  bool maximum_;
  bool global_;
};

template <class Exec, class T>
Kernels<Exec> pools_kernels() {
  return {{"max_pool", make_kernel<Pool<Exec, T>>},
          {"avg_pool", make_kernel<Pool<Exec, T>>},
          {"global_avg_pool", make_kernel<Pool<Exec, T>>}};
}

}  // namespace shakedown
