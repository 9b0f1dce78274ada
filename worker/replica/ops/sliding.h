#pragma once

#include <algorithm>

#include "worker/replica/ops/layout.h"

namespace shakedown {

struct Extent {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

// The options of a convolution or a pool.
struct Window {
  Extent kernel;
  Extent stride;
  Extent padding;
  Extent dilation{1, 1};

  // From its first tap to its last.
  constexpr Extent span() const {
    return {(kernel.height - 1) * dilation.height + 1, (kernel.width - 1) * dilation.width + 1};
  }
};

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
      : in(spec.graph, spec.graph.source(spec.node)),
        out(spec.graph, spec.node),
        window(spec.node.options<Window>()),
        span(window.span()) {}

  SHAKEDOWN_KERNEL Index taps() const { return window.kernel.height * window.kernel.width; }

  // Where the window of an output pixel begins; negative in the padding.
  SHAKEDOWN_KERNEL Index top(Index y) const {
    return y * window.stride.height - window.padding.height;
  }
  SHAKEDOWN_KERNEL Index left(Index x) const {
    return x * window.stride.width - window.padding.width;
  }

  // The tap of an output pixel's window that lies on a pixel under it, or -1 between dilated taps.
  SHAKEDOWN_KERNEL Index tap_at(Index out_y, Index out_x, Index y, Index x) const {
    const Index down = y - top(out_y);
    const Index across = x - left(out_x);
    const Extent& apart = window.dilation;
    if (apart.height == 1 && apart.width == 1) return down * window.kernel.width + across;
    if (down % apart.height != 0 || across % apart.width != 0) return -1;
    return down / apart.height * window.kernel.width + across / apart.width;
  }

  // The input pixels under the window of an output pixel.
  SHAKEDOWN_KERNEL Area covered_by(Index y, Index x) const {
    return {std::max<Index>(top(y), 0), std::min(top(y) + span.height, in.height),
            std::max<Index>(left(x), 0), std::min(left(x) + span.width, in.width)};
  }

  // The output pixels whose windows cover an input pixel.
  SHAKEDOWN_KERNEL Area covering(Index y, Index x) const {
    const Index row = y + window.padding.height;
    const Index column = x + window.padding.width;
    return {row < span.height ? 0 : (row - span.height) / window.stride.height + 1,
            std::min(row / window.stride.height + 1, out.height),
            column < span.width ? 0 : (column - span.width) / window.stride.width + 1,
            std::min(column / window.stride.width + 1, out.width)};
  }

  Image in;
  Image out;
  Window window;
  Extent span;
};

}  // namespace shakedown
