#include "layers/definitions/definition.h"
#include "layers/kernels/dropout.h"

namespace shakedown {
namespace {

void build_dropout(NodeBuilder& b) {
  const auto& spec = b.layer.dropout();
  const double p = spec.has_p() ? spec.p() : 0.5;
  if (std::isnan(p) || p < 0 || p >= 1)
    throw SpecError("p", "needs a value from 0 up to, but not including, 1");
  b.node.layer_options = DropoutOptions{p};
  b.node.shape = b.in();
  b.node.saved = {{b.node.name + ".mask", b.graph.elements(b.node), b.graph.activation_type}};
}

Estimate masked(const LayerView& l, Index i, double value) {
  const double kept = 1 - l.node.options<DropoutOptions>().probability;
  return Estimate().add(l.saved(0, i) == 0 ? 0 : value / kept);
}
Estimate dropout_output(const LayerView& l, Index i) { return masked(l, i, l.x(i)); }
Estimate dropout_gradient(const LayerView& l, Index i) { return masked(l, i, l.dy(i)); }

std::string call_dropout(const PytorchCall& c) {
  return fmt::format("F.dropout({}, {})", c.x, c.node.options<DropoutOptions>().probability);
}

}  // namespace

LayerDefinitions dropout_layer() {
  return {{"dropout", build_dropout, {dropout_output, dropout_gradient}, {call_dropout}}};
}

}  // namespace shakedown
