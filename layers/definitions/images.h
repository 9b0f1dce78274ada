// What the definitions of layers on images share.
#pragma once

#include <optional>

#include "layers/definitions/definition.h"
#include "worker/replica/ops/sliding.h"

namespace shakedown {

inline Extent read_extent(const std::string& field, const Sizes& sizes,
                          std::optional<Extent> fallback, std::int64_t least = 1) {
  if (sizes.empty() && fallback) return *fallback;
  if (sizes.empty() || sizes.size() > 2) {
    throw SpecError(field, "needs one number, or a height and a width");
  }
  return {dimension(field, sizes[0], least), dimension(field, *sizes.rbegin(), least)};
}

// Sets the shape and the options of a layer that slides a window over its input.
inline void slide(NodeBuilder& b, std::int64_t channels, const Window& window) {
  const std::int64_t height = b.in()[1] + 2 * window.padding.height - window.span().height;
  const std::int64_t width = b.in()[2] + 2 * window.padding.width - window.span().width;
  if (height < 0 || width < 0) {
    throw SpecError("kernel", fmt::format("{}x{} does not fit in {}", window.kernel.height,
                                          window.kernel.width, b.described_input()));
  }
  b.node.layer_options = window;
  b.node.shape = {channels, height / window.stride.height + 1, width / window.stride.width + 1};
  if (std::max(b.node.shape[1], b.node.shape[2]) > kMaxDimension) {
    throw SpecError("padding", "makes the output too large: " + format_dims(b.node.shape));
  }
}

template <class Visit>
void for_each_pixel(const Sliding::Area& area, Visit at) {
  for (Index y = area.y0; y < area.y1; ++y) {
    for (Index x = area.x0; x < area.x1; ++x) at(y, x);
  }
}

// An element of a batch, from the order of one layout to that of the other.
inline Index change_order(const LayerView& l, const Node& node, Index element, bool to_stored) {
  if (!node.channels_last()) return element;
  const Image::Point at = Image(l.graph.batch, node.shape, !to_stored).point(element);
  return Image(l.graph.batch, node.shape, to_stored).at(at.sample, at.channel, at.y, at.x);
}

inline std::string window_arguments(const Node& node, const Extent& usual_stride) {
  const auto pair = [](const Extent& extent) {
    return extent.height == extent.width ? std::to_string(extent.height)
                                         : fmt::format("({}, {})", extent.height, extent.width);
  };
  const auto& window = node.options<Window>();
  std::string text = "kernel_size=" + pair(window.kernel);
  if (pair(window.stride) != pair(usual_stride)) text += ", stride=" + pair(window.stride);
  if (pair(window.padding) != "0") text += ", padding=" + pair(window.padding);
  if (pair(window.dilation) != "1") text += ", dilation=" + pair(window.dilation);
  return text;
}

}  // namespace shakedown
