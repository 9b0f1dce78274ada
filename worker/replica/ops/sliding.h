#pragma once

#include <algorithm>

#include "worker/replica/ops/layout.h"

namespace shakedown {

// A window that slides over an image: the geometry that convolutions and pools share.
struct Sliding {
  // From y0 and x0 up to, but not including, y1 and x1.
  struct Area {
    Index y0;
    Index y1;
    Index x0;
    Index x1;
  };

  explicit Sliding(const OpSpec& spec)
      : in(spec.graph, spec.input_shape()),
        out(spec.graph, spec.node.shape),
        window(spec.node.window) {}

  SHAKEDOWN_KERNEL Index taps() const { return window.kernel.height * window.kernel.width; }

  // Where the window of an output pixel begins; negative in the padding.
  SHAKEDOWN_KERNEL Index top(Index y) const {
    return y * window.stride.height - window.padding.height;
  }
  SHAKEDOWN_KERNEL Index left(Index x) const {
    return x * window.stride.width - window.padding.width;
  }

  // The input pixels under the window of an output pixel.
  SHAKEDOWN_KERNEL Area covered_by(Index y, Index x) const {
    return {std::max<Index>(top(y), 0), std::min(top(y) + window.kernel.height, in.height),
            std::max<Index>(left(x), 0), std::min(left(x) + window.kernel.width, in.width)};
  }

  // The output pixels whose windows cover an input pixel.
  SHAKEDOWN_KERNEL Area covering(Index y, Index x) const {
    const Index row = y + window.padding.height;
    const Index column = x + window.padding.width;
    return {
        row < window.kernel.height ? 0 : (row - window.kernel.height) / window.stride.height + 1,
        std::min(row / window.stride.height + 1, out.height),
        column < window.kernel.width ? 0 : (column - window.kernel.width) / window.stride.width + 1,
        std::min(column / window.stride.width + 1, out.width)};
  }

  Image in;
  Image out;
  Window window;
};

}  // namespace shakedown
