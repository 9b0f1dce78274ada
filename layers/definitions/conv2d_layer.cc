
#include "layers/definitions/images.h"
#include "layers/kernels/conv2d.h"

namespace shakedown {
namespace {

void build_conv2d(NodeBuilder& b) {
  const auto& spec = b.layer.conv2d();
  b.need_image();
  const std::int64_t out = dimension("out", spec.out());
  const std::int64_t groups = spec.has_groups() ? dimension("groups", spec.groups()) : 1;
  if (b.in()[0] % groups != 0 || out % groups != 0) {
    throw SpecError("groups", fmt::format("{} must divide the {} input and {} output channels",
                                          groups, b.in()[0], out));
  }
  const Extent kernel = read_extent("kernel", spec.kernel(), std::nullopt);
  slide(b, out,
        {kernel, read_extent("stride", spec.stride(), Extent{1, 1}),
         read_extent("padding", spec.padding(), Extent{}, 0),
         read_extent("dilation", spec.dilation(), Extent{1, 1})});
  b.add_weights({out, b.in()[0] / groups, kernel.height, kernel.width},
                !spec.has_bias() || spec.bias());
}

// A convolution's weight, seen as a batch of images: one for each output channel.
Image filters_of(const LayerView& l) {
  const Dims& dims = l.node.parameters[0].dims;
  return {dims[0], {dims[1], dims[2], dims[3]}, l.node.channels_last()};
}

// The first input channel of an output channel's group.
Index group_start(const LayerView& l, const Image& filters, Index out_channel) {
  return out_channel / (filters.batch / groups_of(l.graph, l.node)) * filters.channels;
}

Estimate conv_output(const LayerView& l, Index element) {
  const Sliding s({l.graph, l.node});
  const Image filters = filters_of(l);
  const Image::Point at = s.out.point(element);
  const Index first = group_start(l, filters, at.channel);
  Estimate sum;
  for_each_pixel({0, filters.height, 0, filters.width}, [&](Index down, Index across) {
    const Index y = s.top(at.y) + down * s.window.dilation.height;
    const Index x = s.left(at.x) + across * s.window.dilation.width;
    for (Index c = 0; c < filters.channels && s.in.holds(y, x); ++c) {
      sum.add(l.x(s.in.at(at.sample, first + c, y, x)) *
              l.weight(filters.at(at.channel, c, down, across)));
    }
  });
  return sum.add(l.bias(at.channel));
}

Estimate conv_input_gradient(const LayerView& l, Index element) {
  const Sliding s({l.graph, l.node});
  const Image filters = filters_of(l);
  const Image::Point at = s.in.point(element);
  const Index outputs = filters.batch / groups_of(l.graph, l.node);
  const Index first = at.channel / filters.channels * outputs;
  Estimate sum;
  for_each_pixel(s.covering(at.y, at.x), [&](Index y, Index x) {
    const auto down = std::div(at.y - s.top(y), s.window.dilation.height);
    const auto across = std::div(at.x - s.left(x), s.window.dilation.width);
    for (Index k = first; k < first + outputs && down.rem == 0 && across.rem == 0; ++k) {
      sum.add(l.dy(s.out.at(at.sample, k, y, x)) *
              l.weight(filters.at(k, at.channel % filters.channels, down.quot, across.quot)));
    }
  });
  return sum;
}

Estimate conv_weight_gradient(const LayerView& l, Index element) {
  const Sliding s({l.graph, l.node});
  const Image filters = filters_of(l);
  const Image::Point tap = filters.point(element);
  const std::vector<double>& dy = l.dy_channel(tap.sample);
  const std::vector<double>& in = l.x_channel(group_start(l, filters, tap.sample) + tap.channel);
  Estimate sum;
  for (Index sample = 0; sample < s.out.batch; ++sample) {
    for_each_pixel({0, s.out.height, 0, s.out.width}, [&](Index y, Index x) {
      const Index row = s.top(y) + tap.y * s.window.dilation.height;
      const Index column = s.left(x) + tap.x * s.window.dilation.width;
      if (!s.in.holds(row, column)) return;
      sum.add(dy[(sample * s.out.height + y) * s.out.width + x] *
              in[(sample * s.in.height + row) * s.in.width + column]);
    });
  }
  return sum;
}

std::string conv2d_module(const Graph& graph, const Node& node) {
  const Index groups = groups_of(graph, node);
  return fmt::format("nn.Conv2d({}, {}, {}{}{})", graph.input_shape(node)[0], node.shape[0],
                     window_arguments(node, {1, 1}),
                     groups > 1 ? fmt::format(", groups={}", groups) : "",
                     node.has_bias() ? "" : ", bias=False");
}

}  // namespace

LayerDefinitions conv2d_layer() {
  return {{.name = "conv2d",
           .build = build_conv2d,
           .reference = {conv_output, conv_input_gradient, {conv_weight_gradient, bias_gradient}},
           .pytorch = {call_module, conv2d_module},
           .width_field = pb::Layer::Conv2d::kOutFieldNumber}};
}

}  // namespace shakedown
