#include "layers/definitions/definition.h"

namespace shakedown {
namespace {

void build_gated_silu(NodeBuilder& b) {
  b.need_inputs(1, 2, "[gate, value], or one layer with both");
  b.need_features_last();
  keep_shape_and_input(b);
  if (b.node.inputs.size() == 2) {
    if (b.input(1).shape == b.in()) return;
    throw SpecError(
        "", fmt::format("needs equal shapes but reads {} and {} from {}", b.described_input(),
                        format_dims(b.input(1).shape), quote(b.input(1).name)));
  }
  if (b.in().back() % 2 != 0)
    throw SpecError("", "needs an even number of features but reads " + b.described_input());
  b.node.shape.back() /= 2;
}

// What an element of the output is made from.
struct GatedPair {
  GatedPair(const LayerView& l, Index element) {
    const bool packed = l.node.inputs.size() == 1;
    const Index width = l.node.shape.back();
    const Index first = packed ? element / width * 2 * width + element % width : element;
    gate = l.x(first);
    value = packed ? l.x(first + width) : l.x(1, first);
    open = (1 + std::tanh(gate / 2)) / 2;
  }

  double gate = 0;
  double value = 0;
  double open = 0;
};

Estimate gated_output(const LayerView& l, Index element) {
  const GatedPair at(l, element);
  return Estimate().add(at.gate * at.open * at.value);
}

Estimate gated_gradient(const LayerView& l, Index element) {
  const Index width = l.node.shape.back();
  const bool packed = l.node.inputs.size() == 1;
  const Index own = packed ? element / (2 * width) * width + element % width : element;
  const GatedPair at(l, own);
  const double pull = l.dy(own) * at.open;
  if (packed ? element / width % 2 == 1 : l.which == 1) return Estimate().add(pull * at.gate);
  return Estimate().add(pull * at.value).add(pull * at.value * at.gate * (1 - at.open));
}

std::string call_gated_silu(const PytorchCall& c) {
  if (c.inputs.size() == 2) return fmt::format("F.silu({}) * {}", c.x, c.inputs[1]);
  return fmt::format("F.silu({0}[..., :{1}]) * {0}[..., {1}:]", c.x, c.node.shape.back());
}

}  // namespace

LayerDefinitions gated_silu_layer() {
  return {{.name = "gated_silu",
           .build = build_gated_silu,
           .reference = {gated_output, gated_gradient},
           .pytorch = {call_gated_silu},
           .inputs = Inputs::one_or_more,
           .rectifies = true,
           .reads_back_results = true}};
}

}  // namespace shakedown
