#include "layers/definitions/definition.h"
#include "layers/kernels/dropout.h"

namespace shakedown {
namespace {

void build_dropout(NodeBuilder& b) {
  const auto& spec = b.layer.dropout();
  b.node.layer_options = DropoutOptions{probability("p", spec.has_p() ? spec.p() : 0.5),
                                        spec.whole_samples() ? count_elements(b.in()) : 1};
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
  const auto& [p, together] = c.node.options<DropoutOptions>();
  if (together == 1) return fmt::format("F.dropout({}, {})", c.x, p);
  return fmt::format("{0} * F.dropout({0}.new_ones(len({0}), {1}), {2})", c.x,
                     fmt::join(Dims(c.node.shape.size(), 1), ", "), p);
}

}  // namespace

LayerDefinitions dropout_layer() {
  return {{"dropout", build_dropout, {dropout_output, dropout_gradient}, {call_dropout}}};
}

}  // namespace shakedown
