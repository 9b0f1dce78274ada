// Where the elements of a batch lie, and the one layer that only moves them.
#pragma once

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

struct Image {
  struct Point {
    Index sample;
    Index channel;
    Index y;
    Index x;
  };

  Image(const Graph& graph, const Dims& shape)
      : batch(graph.batch),
        channels(shape[0]),
        height(shape[1]),
        width(shape[2]),
        channels_last(graph.channels_last) {}

  SHAKEDOWN_KERNEL Index pixels() const { return height * width; }
  SHAKEDOWN_KERNEL Index elements() const { return batch * channels * pixels(); }
  SHAKEDOWN_KERNEL Index channel_stride() const { return channels_last ? 1 : pixels(); }

  SHAKEDOWN_KERNEL bool holds(Index y, Index x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }

  SHAKEDOWN_KERNEL Index at(Index sample, Index channel, Index y, Index x) const {
    const Index pixel = y * width + x;
    return channels_last ? (sample * pixels() + pixel) * channels + channel
                         : (sample * channels + channel) * pixels() + pixel;
  }

  SHAKEDOWN_KERNEL Point point(Index element) const {
    const Index pixel = (channels_last ? element / channels : element) % pixels();
    return {element / (channels * pixels()), element / channel_stride() % channels, pixel / width,
            pixel % width};
  }

  Index batch;
  Index channels;
  Index height;
  Index width;
  bool channels_last;
};

// An image's channels, or else the last dimension.
inline Channels channels_of(const Graph& graph, const Dims& shape) {
  const Index elements = graph.batch * count_elements(shape);
  if (shape.size() != 3) return {elements / shape.back(), shape.back(), 1};
  if (graph.channels_last) return {elements / shape[0], shape[0], 1};
  return {graph.batch, shape[0], shape[1] * shape[2]};
}

// Transposes each of a batch of [rows, columns] matrices.
template <class T>
struct Transpose {
  const T* in;
  T* out;
  Index rows;
  Index columns;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index within = i % (rows * columns);
    out[i] = in[i - within + within % rows * columns + within / rows];
  }
};

// As in PyTorch, the features come out in [C, H, W] order whatever the layout.
template <class Exec, class T>
class Flatten : public Op {
 public:
  Flatten(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        columns_(spec.graph.channels_last && spec.input_shape().size() == 3 ? spec.input_shape()[0]
                                                                            : 1),
        rows_(spec.node.shape[0] / columns_) {}

  void forward(const Operands& tensors) override {
    exec_.for_each(tensors.output.elements, Transpose<T>{tensors.inputs[0].as<T>(),
                                                         tensors.output.as<T>(), rows_, columns_});
  }
  void backward(const Operands& tensors) override {
    exec_.for_each(tensors.output.elements,
                   Transpose<T>{tensors.output_gradient.as<T>(), tensors.input_gradients[0].as<T>(),
                                columns_, rows_});
  }

 private:
  Exec& exec_;
  Index columns_;
  Index rows_;
};

}  // namespace shakedown
