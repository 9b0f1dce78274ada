// The layers that read several others.
#include <optional>
#include <utility>

#include "layers/definitions/definition.h"
#include "layers/kernels/joins.h"

namespace shakedown {
namespace {

template <class Fits>
void need_all(const NodeBuilder& b, const char* what, Fits fits) {
  for (const int input : b.node.inputs) {
    const Node& other = b.graph.nodes[input];
    if (!fits(other.shape)) {
      throw SpecError("",
                      fmt::format("needs {} but reads {} and {} from {}", what, b.described_input(),
                                  format_dims(other.shape), quote(other.name)));
    }
    if (other.layout != b.source().layout) {
      throw SpecError("", fmt::format("{} and {} differ in their layout; a reshape can change it",
                                      quote(b.source().name), quote(other.name)));
    }
  }
}

void build_add(NodeBuilder& b) {
  b.node.shape = b.in();
  need_all(b, "equal shapes", [&](const Dims& shape) { return shape == b.in(); });
}

void build_mul(NodeBuilder& b) {
  if (b.node.inputs.size() > kMaxFactors)
    throw SpecError("", fmt::format("reads at most {} layers", kMaxFactors));
  for (const int input : b.node.inputs) {
    const Dims& shape = b.graph.nodes[input].shape;
    if (b.node.shape.empty() || count_elements(shape) > count_elements(b.node.shape))
      b.node.shape = shape;
  }
  need_all(b, "equal shapes, or [C, 1, 1] beside [C, H, W],", [&](const Dims& shape) {
    return shape == b.node.shape || (b.source().is_image() && shape == Dims{b.node.shape[0], 1, 1});
  });
  b.node.backward_reads_input = true;
}

void build_concat(NodeBuilder& b) {
  const std::size_t axis = b.source().feature_axis();
  b.node.shape = b.in();
  b.node.shape[axis] = 0;
  need_all(b, "shapes that differ only in their channels or features", [&](Dims shape) {
    if (shape.size() != b.in().size()) return false;
    b.node.shape[axis] =
        dimension("", b.node.shape[axis] + std::exchange(shape[axis], b.in()[axis]));
    return shape == b.in();
  });
}

Estimate add_output(const LayerView& l, Index i) {
  return sum_of(std::ssize(l.node.inputs), [&](Index k) { return l.tensors.at(l.input(k), i); });
}

const Node& input_of(const LayerView& l, std::size_t k) { return l.graph.nodes[l.node.inputs[k]]; }

double product_without(const LayerView& l, std::optional<std::size_t> left_out, Index element) {
  const Index gate =
      element / count_elements(l.node.shape) * l.out().count + l.out().channel_of(element);
  double product = 1;
  for (std::size_t k = 0; k < l.node.inputs.size(); ++k) {
    if (k != left_out)
      product *= l.tensors.at(l.input(k), input_of(l, k).shape == l.node.shape ? element : gate);
  }
  return product;
}

Estimate mul_output(const LayerView& l, Index i) {
  return Estimate().add(product_without(l, std::nullopt, i));
}

Estimate mul_gradient(const LayerView& l, Index i) {
  const auto term = [&](Index element) {
    return l.dy(element) * product_without(l, l.which, element);
  };
  if (input_of(l, l.which).shape == l.node.shape) return Estimate().add(term(i));
  const Image image(l.graph, l.node);
  return sum_of(image.pixels(), [&](Index pixel) {
    return term(
        image.at(i / image.channels, i % image.channels, pixel / image.width, pixel % image.width));
  });
}

Estimate concat_output(const LayerView& l, Index i) {
  Index feature = l.out().channel_of(i);
  for (std::size_t k = 0;; ++k) {
    const Channels part = channels_of(l.graph, input_of(l, k));
    if (feature < part.count)
      return Estimate().add(
          l.tensors.at(l.input(k), part.element_of(feature, l.out().value_of(i))));
    feature -= part.count;
  }
}

Estimate concat_gradient(const LayerView& l, Index i) {
  const Channels part = channels_of(l.graph, input_of(l, l.which));
  Index feature = part.channel_of(i);
  for (std::size_t k = 0; k < l.which; ++k) feature += input_of(l, k).features();
  return Estimate().add(l.dy(l.out().element_of(feature, part.value_of(i))));
}

std::string call_add(const PytorchCall& c) { return fmt::format("{}", fmt::join(c.inputs, " + ")); }

std::string call_mul(const PytorchCall& c) { return fmt::format("{}", fmt::join(c.inputs, " * ")); }

std::string call_concat(const PytorchCall& c) {
  return fmt::format("torch.cat([{}], dim={})", fmt::join(c.inputs, ", "),
                     c.node.is_image() ? 1 : -1);
}

}  // namespace

LayerDefinitions join_layer() {
  return {{.name = "add",
           .build = build_add,
           .reference = {add_output},
           .pytorch = {call_add},
           .inputs = Inputs::two_or_more,
           .passes_gradient_on = true},
          {"mul", build_mul, {mul_output, mul_gradient}, {call_mul}, Inputs::two_or_more},
          {"concat",
           build_concat,
           {concat_output, concat_gradient},
           {call_concat},
           Inputs::two_or_more}};
}

}  // namespace shakedown
