#include "layers/definitions/definition.h"
#include "layers/kernels/layer_norm.h"

namespace shakedown {
namespace {

void build_layer_norm(NodeBuilder& b) {
  const std::int64_t features = b.source().features();
  b.add_normalisation(features, b.graph.elements(b.source()) / features);
}

// As with batch norm, the other results are checked against the layer's own statistics.
Estimate row_mean(const LayerView& l, Index row) {
  const auto count = static_cast<double>(l.in().count);
  return sum_over_row(l, row, [&](Index, Index i) { return l.x(i) / count; });
}

Estimate row_inverse_deviation(const LayerView& l, Index row) {
  const double mean = row_mean(l, row).value;
  const Estimate squares =
      sum_over_row(l, row, [&](Index, Index i) { return std::pow(l.x(i) - mean, 2); });
  const double inverse =
      1 / std::sqrt(squares.value / static_cast<double>(squares.terms) + kLayerNormEpsilon);
  return {inverse, inverse * inverse, squares.terms};
}

double normalised(const LayerView& l, Index row, double x) {
  return (x - l.saved(0, row)) * l.saved(1, row);
}

Estimate layer_norm_output(const LayerView& l, Index element) {
  const Index c = l.in().channel_of(element);
  return Estimate()
      .add(l.weight(c) * normalised(l, l.in().value_of(element), l.x(element)))
      .add(l.bias(c));
}

Estimate layer_norm_input_gradient(const LayerView& l, Index element) {
  const Index row = l.in().value_of(element);
  const double inverse = l.saved(1, row);
  const double own = normalised(l, row, l.x(element));
  const auto count = static_cast<double>(l.in().count);
  return sum_over_row(l, row,
                      [&](Index c, Index i) {
                        return -inverse * l.dy(i) * l.weight(c) *
                               (1 + own * normalised(l, row, l.x(i))) / count;
                      })
      .add(inverse * l.dy(element) * l.weight(l.in().channel_of(element)));
}

Estimate layer_norm_weight_gradient(const LayerView& l, Index channel) {
  const std::vector<double>& dy = l.dy_channel(channel);
  const std::vector<double>& in = l.x_channel(channel);
  return sum_of(std::ssize(dy), [&](Index row) { return dy[row] * normalised(l, row, in[row]); });
}

std::string call_layer_norm(const PytorchCall& c) {
  return c.node.is_image() ? fmt::format("{}({}.movedim(1, -1)).movedim(-1, 1)", c.module, c.x)
                           : call_module(c);
}

std::string layer_norm_module(const Graph& /*graph*/, const Node& node) {
  return fmt::format("nn.LayerNorm({})", node.features());
}

}  // namespace

LayerDefinitions layer_norm_layer() {
  return {{.name = "layer_norm",
           .build = build_layer_norm,
           .reference = {layer_norm_output,
                         layer_norm_input_gradient,
                         {layer_norm_weight_gradient, bias_gradient},
                         {row_mean, row_inverse_deviation}},
           .pytorch = {call_layer_norm, layer_norm_module}}};
}

}  // namespace shakedown
