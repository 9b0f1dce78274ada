// The formulas of the layers that move elements, and of the opaque one.
#include <cmath>
#include <ranges>

#include "worker/replica/ops/opaque.h"
#include "worker/replica/reference/rules.h"

namespace shakedown {
namespace {

// An element of a batch, from the order of one layout to that of the other.
Index relaid(const LayerView& l, const Node& node, Index element, bool to_stored) {
  if (!node.channels_last()) return element;
  const Image::Point at = Image(l.graph.batch, node.shape, !to_stored).point(element);
  return Image(l.graph.batch, node.shape, to_stored).at(at.sample, at.channel, at.y, at.x);
}

Estimate move_output(const LayerView& l, Index element) {
  const Index logical = relaid(l, l.node, element, false);
  const Index outputs = count_elements(l.node.shape);
  Index from = logical / outputs;
  for (const Axis& axis : l.node.axes)
    from =
        from * axis.size + (axis.start + logical % outputs / axis.stride % axis.length) % axis.size;
  return Estimate().add(l.x(relaid(l, l.graph.source(l.node), from, true)));
}

Estimate move_gradient(const LayerView& l, Index element) {
  Index from = relaid(l, l.graph.source(l.node), element, false);
  std::vector<Index> places = {0};
  for (const Axis& axis : l.node.axes | std::views::reverse) {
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
                [&](Index k) { return l.dy(relaid(l, l.node, first + places[k], true)); });
}

Estimate parameter_output(const LayerView& l, Index element) {
  return Estimate().add(l.weight(relaid(l, l.node, element, false) % count_elements(l.node.shape)));
}

Estimate parameter_gradient(const LayerView& l, Index element) {
  return sum_of(l.graph.batch, [&](Index sample) {
    return l.dy(relaid(l, l.node, sample * count_elements(l.node.shape) + element, true));
  });
}

Estimate opaque_output(const LayerView& l, Index element) {
  Estimate sum;
  const std::size_t inputs = l.node.inputs.size();
  for (std::size_t k = 0; const Fold& fold : folds_of(l.graph, l.node)) {
    const TensorId values = k < inputs ? l.input(k) : l.ids.uses[k - inputs].working;
    const Index first = k++ < inputs ? element / fold.outputs * fold.values : 0;
    for (Index t = element % fold.outputs; t < fold.pairs; t += fold.outputs)
      sum.add(fold.weight * l.tensors.at(values, first + t % fold.values));
  }
  sum.value = kOpaqueBound * std::tanh(sum.value / kOpaqueBound);
  return sum;
}

Estimate fold_gradient(const LayerView& l, std::size_t which, Index element) {
  const Fold fold = folds_of(l.graph, l.node)[which];
  Estimate sum;
  for (Index k = 0; k < fold.sharers; ++k) {
    for (Index t = element % fold.values; t < fold.pairs; t += fold.values) {
      const Index i = (element / fold.values + k) * fold.outputs + t % fold.outputs;
      sum.add(fold.weight * l.dy(i))
          .add(-fold.weight * l.dy(i) * std::pow(l.y(i) / kOpaqueBound, 2));
    }
  }
  return sum;
}

Estimate opaque_input_gradient(const LayerView& l, Index element) {
  return fold_gradient(l, l.which, element);
}

Estimate opaque_parameter_gradient(const LayerView& l, Index element) {
  return fold_gradient(l, l.node.inputs.size() + l.which, element);
}

Estimate zero(const LayerView& /*layer*/, Index /*element*/) { return {}; }

}  // namespace

std::optional<Rules> move_rules(const Node& node) {
  const auto each = [&](const Rule& rule) { return std::vector(node.parameters.size(), rule); };
  switch (node.kind) {
    case LayerKind::move:
    case LayerKind::unused: return Rules{move_output, move_gradient, each(zero)};
    case LayerKind::parameter: return Rules{parameter_output, {}, {parameter_gradient}};
    case LayerKind::opaque:
      return Rules{opaque_output, opaque_input_gradient, each(opaque_parameter_gradient)};
    default: return std::nullopt;
  }
}

}  // namespace shakedown
