// The loss that is the mean squared error of each sample.
#include "layers/definitions/definition.h"

namespace shakedown {
namespace {

void build_mse(NodeBuilder& b) {
  b.node.shape = {1};
  b.node.saved = {{"loss.target", b.graph.elements(b.source()), b.graph.master_type}};
}

Estimate squared_error(const LayerView& l, Index sample) {
  const Index size = count_elements(l.graph.input_shape(l.node));
  return sum_of(size, [&](Index i) {
    const double error = l.x(sample * size + i) - l.saved(0, sample * size + i);
    return error * error / static_cast<double>(size);
  });
}

Estimate squared_error_gradient(const LayerView& l, Index i) {
  const double factor = 2 * l.graph.loss_scale() / static_cast<double>(l.in().elements());
  return Estimate().add(factor * l.x(i)).add(-factor * l.saved(0, i));
}

}  // namespace

LayerDefinitions mse_layer() {
  return {{"mse", build_mse, {squared_error, squared_error_gradient}}};
}

}  // namespace shakedown
