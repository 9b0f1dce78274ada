// The layers that compute nothing: they bring a tensor in, or move its elements.
#include <numeric>
#include <ranges>

#include "layers/definitions/images.h"
#include "layers/kernels/moves.h"

namespace shakedown {
namespace {

using Order = std::vector<std::uint32_t>;

Order in_order(const Dims& shape) {
  Order order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Axes whole_axes(const Dims& shape) {
  Axes axes;
  for (const std::int64_t size : shape) axes.push_back({.size = size, .length = size});
  return axes;
}

// The output has the input's axes in that order.
void arrange(Node& node, Axes axes, const Order& order) {
  for (const std::uint32_t axis : order) node.shape.push_back(axes[axis].length);
  std::int64_t stride = count_elements(node.shape);
  for (const std::uint32_t axis : order) axes[axis].stride = stride /= axes[axis].length;
  node.layer_options = std::move(axes);
}

void build_input(NodeBuilder& b) { b.node.shape = read_dims("shape", b.layer.input().shape()); }

void build_flatten(NodeBuilder& b) {
  b.node.shape = {count_elements(b.in())};
  b.node.layer_options = in_one_piece(b.in());
}

void build_reshape(NodeBuilder& b) {
  b.node.shape = read_dims("shape", b.layer.reshape().shape());
  if (count_elements(b.node.shape) != count_elements(b.in()))
    throw SpecError("shape", "needs as many elements as " + b.described_input());
  b.node.layer_options = in_one_piece(b.in());
}

void build_permute(NodeBuilder& b) {
  const Sizes& order = b.layer.permute().order();
  if (!std::ranges::is_permutation(order, in_order(b.in())))
    throw SpecError("order", "needs to list once, from 0, each axis of " + b.described_input());
  arrange(b.node, whole_axes(b.in()), {order.begin(), order.end()});
}

void build_slice(NodeBuilder& b) {
  const auto& spec = b.layer.slice();
  Axes axes = whole_axes(b.in());
  Axis& axis = axes[dimension("axis", spec.axis(), 0, std::ssize(axes) - 1)];
  axis.start = dimension("start", spec.start(), 0, axis.size - 1);
  axis.length = axis.size - axis.start;
  if (spec.has_length()) axis.length = dimension("length", spec.length(), 1, axis.length);
  arrange(b.node, axes, in_order(b.in()));
}

void build_expand(NodeBuilder& b) {
  const Dims shape = read_dims("shape", b.layer.expand().shape());
  if (!std::ranges::equal(b.in(), shape, [](auto in, auto out) { return in == 1 || in == out; }))
    throw SpecError("shape", "may differ only where there is a 1 in " + b.described_input());
  Axes axes = whole_axes(b.in());
  for (std::size_t i = 0; i < shape.size(); ++i) axes[i].length = shape[i];
  arrange(b.node, axes, in_order(shape));
}

Estimate move_output(const LayerView& l, Index element) {
  const Index logical = change_order(l, l.node, element, false);
  const Index outputs = count_elements(l.node.shape);
  Index from = logical / outputs;
  for (const Axis& axis : l.node.options<Axes>())
    from =
        from * axis.size + (axis.start + logical % outputs / axis.stride % axis.length) % axis.size;
  return Estimate().add(l.x(change_order(l, l.graph.source(l.node), from, true)));
}

Estimate move_gradient(const LayerView& l, Index element) {
  Index from = change_order(l, l.graph.source(l.node), element, false);
  std::vector<Index> places = {0};
  for (const Axis& axis : l.node.options<Axes>() | std::views::reverse) {
    const Index along = from % axis.size - axis.start;
    from /= axis.size;
    if (along < 0 || along >= axis.length) return {};
    std::vector<Index> more;
    for (const Index place : places) {
      for (Index k = along; k < (axis.size == 1 ? axis.length : along + 1); ++k)
        more.push_back(place + k * axis.stride);
    }
    places = std::move(more);
  }
  const Index first = from * count_elements(l.node.shape);
  return sum_of(std::ssize(places),
                [&](Index k) { return l.dy(change_order(l, l.node, first + places[k], true)); });
}

std::string call_flatten(const PytorchCall& c) { return c.x + ".flatten(1)"; }

std::string call_with_shape(const PytorchCall& c) {
  return fmt::format("{}.{}(-1, {})", c.x, c.node.kind_name, fmt::join(c.node.shape, ", "));
}

std::string call_permute(const PytorchCall& c) {
  const auto& axes = c.node.options<Axes>();
  Dims order(axes.size());
  std::iota(order.begin(), order.end(), 1);
  // An axis of length 1 has the stride of the one before it.
  std::ranges::sort(order, std::greater{}, [&](std::int64_t axis) {
    return std::pair(axes[axis - 1].stride, axes[axis - 1].length);
  });
  return fmt::format("{}.permute(0, {})", c.x, fmt::join(order, ", "));
}

std::string call_slice(const PytorchCall& c) {
  const auto& axes = c.node.options<Axes>();
  const auto cut =
      std::ranges::max_element(axes, {}, [](const Axis& axis) { return axis.size - axis.length; });
  return fmt::format("{}.narrow({}, {}, {})", c.x, cut - axes.begin() + 1, cut->start, cut->length);
}

}  // namespace

LayerDefinitions move_layer() {
  const auto mover = [](std::string_view name, auto build, auto call) {
    return LayerDefinition{.name = name,
                           .build = build,
                           .reference = {move_output, move_gradient},
                           .pytorch = {call},
                           .chooses_layout = true};
  };
  return {{.name = "input", .build = build_input, .inputs = Inputs::none, .chooses_layout = true},
          mover("flatten", build_flatten, call_flatten),
          mover("reshape", build_reshape, call_with_shape),
          mover("permute", build_permute, call_permute),
          mover("slice", build_slice, call_slice),
          mover("expand", build_expand, call_with_shape)};
}

}  // namespace shakedown
