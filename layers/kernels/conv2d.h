// Convolution as a matrix product over a matrix of patches, with one row for each output pixel.
#pragma once

#include <algorithm>

#include "layers/kernels/linear.h"
#include "worker/replica/ops/sliding.h"

namespace shakedown {

inline Index groups_of(const Graph& graph, const Node& convolution) {
  return graph.input_shape(convolution)[0] / convolution.parameters[0].dims[1];
}

// A row holds one patch for each group, ordered as the weight is: [kernel, channel] in NHWC and
// [channel, kernel] in NCHW. One work item moves a run of a group's channels.
struct Patches {
  static constexpr Index kRun = 16;
  struct Run {
    Index channel;  // The first, in the image.
    Index length;
    Index column;  // Of that channel's first tap.
  };

  explicit Patches(const OpSpec& spec)
      : sliding(spec),
        group_channels(sliding.in.channels / groups_of(spec.graph, spec.node)),
        group_runs((group_channels + kRun - 1) / kRun),
        runs(group_runs * groups_of(spec.graph, spec.node)),
        tap_step(sliding.in.channels_last ? group_channels : 1),
        channel_step(sliding.in.channels_last ? 1 : sliding.taps()) {}

  SHAKEDOWN_KERNEL Index rows() const { return sliding.out.batch * sliding.out.pixels(); }
  SHAKEDOWN_KERNEL Index columns() const { return sliding.in.channels * sliding.taps(); }

  SHAKEDOWN_KERNEL Run run(Index index) const {
    const Index group_start = index / group_runs * group_channels;
    const Index within = index % group_runs * kRun;
    return {group_start + within, std::min(Index{kRun}, group_channels - within),
            group_start * sliding.taps() + within * channel_step};
  }

  Sliding sliding;
  Index group_channels;
  Index group_runs;
  Index runs;
  Index tap_step;
  Index channel_step;
};

// One item for each output pixel and run.
template <class T>
struct GatherPatches {
  const T* image;
  T* matrix;
  Patches patches;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Sliding& sliding = patches.sliding;
    const Patches::Run run = patches.run(i % patches.runs);
    const Index row = i / patches.runs;
    const Index sample = row / sliding.out.pixels();
    const Index top = sliding.top(row / sliding.out.width % sliding.out.height);
    const Index left = sliding.left(row % sliding.out.width);
    Index tap = row * patches.columns() + run.column;
    for (Index y = top; y < top + sliding.span.height; y += sliding.window.dilation.height) {
      for (Index x = left; x < left + sliding.span.width;
           x += sliding.window.dilation.width, tap += patches.tap_step) {
        const Index from = sliding.in.at(sample, run.channel, y, x);
        for (Index k = 0; k < run.length; ++k) {
          matrix[tap + k * patches.channel_step] =
              sliding.in.holds(y, x) ? image[from + k * sliding.in.channel_stride()]
                                     : static_cast<T>(0.0F);
        }
      }
    }
  }
};

// One item for each input pixel and run. It gathers, so the order of the sum is fixed.
template <class T>
struct SumPatches {
  const T* matrix;
  T* image;
  Patches patches;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Sliding& sliding = patches.sliding;
    const Patches::Run run = patches.run(i % patches.runs);
    const Index pixel = i / patches.runs;
    const Index sample = pixel / sliding.in.pixels();
    const Index y = pixel / sliding.in.width % sliding.in.height;
    const Index x = pixel % sliding.in.width;
    const Sliding::Area area = sliding.covering(y, x);
    Lanes<T, Patches::kRun> sums{};
    for (Index oy = area.y0; oy < area.y1; ++oy) {
      for (Index ox = area.x0; ox < area.x1; ++ox) {
        const Index row = (sample * sliding.out.height + oy) * sliding.out.width + ox;
        const Index tap = sliding.tap_at(oy, ox, y, x);
        if (tap < 0) continue;
        const T* from = matrix + row * patches.columns() + run.column + tap * patches.tap_step;
        for (Index k = 0; k < run.length; ++k)
          sums[k] += static_cast<Wide<T>>(from[k * patches.channel_step]);
      }
    }
    for (Index k = 0; k < run.length; ++k) {
      image[sliding.in.at(sample, run.channel + k, y, x)] = static_cast<T>(sums[k]);
    }
  }
};

template <class Exec, class T>
class Conv2d : public Op {
 public:
  Conv2d(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        patches_(spec),
        products_(exec, spec.graph, product_shape(spec, groups_of(spec.graph, spec.node))) {}

  void forward(const Operands& tensors) override {
    const Image& out = patches_.sliding.out;
    const auto [matrix, spare] = gather(tensors);
    T* rows = out.channels_last ? tensors.output.as<T>() : spare;
    products_.forward(matrix, tensors.parameters[0].as<T>(), rows);
    if (out.channels_last) return;
    exec_.for_each(out.elements(),
                   Transpose<T>{rows, tensors.output.as<T>(), out.pixels(), out.channels});
  }

  void backward(const Operands& tensors) override {
    const Image& out = patches_.sliding.out;
    const auto [matrix, spare] = gather(tensors);
    const T* rows = tensors.output_gradient.as<T>();
    if (!out.channels_last) {
      exec_.for_each(out.elements(), Transpose<T>{rows, spare, out.channels, out.pixels()});
      rows = spare;
    }
    products_.weight_gradient(rows, matrix, tensors.parameter_gradients[0].as<T>());
    if (tensors.input_gradients[0].data == nullptr) return;
    products_.input_gradient(rows, tensors.parameters[0].as<T>(), matrix);
    const Image& in = patches_.sliding.in;
    exec_.for_each(in.batch * in.pixels() * patches_.runs,
                   SumPatches<T>{matrix, tensors.input_gradients[0].as<T>(), patches_});
  }

  std::string algorithm() const override { return products_.algorithm(); }

 private:
  struct Scratch {
    T* matrix;
    T* spare;  // For the output in NHWC order, when it is stored as NCHW.
  };

  Scratch gather(const Operands& tensors) {
    const Image& out = patches_.sliding.out;
    const Index padded = (patches_.rows() * patches_.columns() + 255) / 256 * 256;
    const Index spare = out.channels_last ? 0 : out.elements();
    T* matrix = static_cast<T*>(exec_.scratch((padded + spare) * Index{sizeof(T)}));
    exec_.for_each(patches_.rows() * patches_.runs,
                   GatherPatches<T>{tensors.inputs[0].as<T>(), matrix, patches_});
    return {matrix, matrix + padded};
  }

  Exec& exec_;
  Patches patches_;
  Products<T> products_;
};

template <class Exec, class T>
Kernels<Exec> conv2d_kernels() {
  return {{"conv2d", make_kernel<Conv2d<Exec, T>>}};
}

}  // namespace shakedown
