// The formulas of the layers that work on whole rows of features, and of the losses.
#include <algorithm>
#include <cmath>

#include "worker/replica/ops/layer_norm.h"
#include "worker/replica/reference/rules.h"

namespace shakedown {
namespace {

Estimate linear_output(const LayerView& l, Index element) {
  const Index inputs = l.in().count;
  const Index row = element / l.out().count;
  const Index output = element % l.out().count;
  return sum_of(inputs,
                [&](Index i) { return l.x(row * inputs + i) * l.weight(output * inputs + i); })
      .add(l.bias(output));
}

Estimate linear_input_gradient(const LayerView& l, Index element) {
  const Index inputs = l.in().count;
  const Index outputs = l.out().count;
  const std::vector<double>& column =
      l.tensors.channel(l.ids.uses[0].working, {outputs, inputs, 1}, element % inputs);
  return sum_of(outputs, [&](Index k) { return l.dy(element / inputs * outputs + k) * column[k]; });
}

Estimate linear_weight_gradient(const LayerView& l, Index element) {
  const std::vector<double>& dy = l.dy_channel(element / l.in().count);
  const std::vector<double>& in = l.x_channel(element % l.in().count);
  return sum_of(std::ssize(dy), [&](Index row) { return dy[row] * in[row]; });
}

Estimate embedding_output(const LayerView& l, Index element) {
  const Index width = l.out().count;
  const auto id = static_cast<Index>(l.x(element / width));
  if (id < 0 || id >= l.node.parameters[0].dims[0]) return {.ambiguous = true};
  return Estimate().add(l.weight(id * width + element % width));
}

Estimate embedding_gradient(const LayerView& l, Index element) {
  const std::vector<double>& dy = l.dy_channel(element % l.out().count);
  const Index id = element / l.out().count;
  return sum_of(std::ssize(dy),
                [&](Index i) { return static_cast<Index>(l.x(i)) == id ? dy[i] : 0; });
}

// Of term(feature, element) over a row of the input.
template <class Term>
Estimate sum_over_row(const LayerView& l, Index row, Term term) {
  const Channels in = l.in();
  return sum_of(in.count, [&](Index c) { return term(c, in.element_of(c, row)); });
}

// Softmax of an element, as one over the sum of its row's exponentials relative to its own.
Estimate softmax_output(const LayerView& l, Index element) {
  const double own = l.x(element);
  const Estimate total = sum_over_row(l, l.in().value_of(element),
                                      [&](Index, Index i) { return std::exp(l.x(i) - own); });
  return {1 / total.value, 1 / (total.value * total.value), total.terms};
}

Estimate softmax_gradient(const LayerView& l, Index element) {
  const double own = l.y(element);
  return sum_over_row(l, l.in().value_of(element),
                      [&](Index, Index i) { return -own * l.y(i) * l.dy(i); })
      .add(own * l.dy(element));
}

Estimate log_softmax_output(const LayerView& l, Index element) {
  double largest = l.x(element);
  const Index row = l.in().value_of(element);
  for (Index c = 0; c < l.in().count; ++c)
    largest = std::max(largest, l.x(l.in().element_of(c, row)));
  const Estimate total =
      sum_over_row(l, row, [&](Index, Index i) { return std::exp(l.x(i) - largest); });
  return {l.x(element) - largest - std::log(total.value), 1, total.terms};
}

Estimate log_softmax_gradient(const LayerView& l, Index element) {
  const double own = std::exp(l.y(element));
  return sum_over_row(l, l.in().value_of(element), [&](Index, Index i) { return -own * l.dy(i); })
      .add(l.dy(element));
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

Estimate cross_entropy(const LayerView& l, Index row) {
  const auto target = static_cast<Index>(l.saved(0, row));
  if (target < 0 || target >= l.in().count) return {.ambiguous = true};
  const Estimate probability = softmax_output(l, l.in().element_of(target, row));
  return {-std::log(probability.value), 1, probability.terms};
}

Estimate cross_entropy_gradient(const LayerView& l, Index element) {
  const double factor = l.graph.loss_scale() / static_cast<double>(l.in().per_channel());
  const bool target =
      static_cast<Index>(l.saved(0, l.in().value_of(element))) == l.in().channel_of(element);
  const Estimate probability = softmax_output(l, element);
  return Estimate{.terms = probability.terms}
      .add(factor * probability.value)
      .add(target ? -factor : 0);
}

}  // namespace

std::optional<Rules> row_rules(const Graph& graph, LayerKind kind) {
  switch (kind) {
    case LayerKind::linear:
      return Rules{linear_output, linear_input_gradient, {linear_weight_gradient, bias_gradient}};
    case LayerKind::embedding: return Rules{embedding_output, {}, {embedding_gradient}};
    case LayerKind::softmax: return Rules{softmax_output, softmax_gradient};
    case LayerKind::log_softmax: return Rules{log_softmax_output, log_softmax_gradient};
    case LayerKind::layer_norm:
      return Rules{layer_norm_output,
                   layer_norm_input_gradient,
                   {layer_norm_weight_gradient, bias_gradient},
                   {row_mean, row_inverse_deviation}};
    case LayerKind::loss:
      return graph.cross_entropy ? Rules{cross_entropy, cross_entropy_gradient}
                                 : Rules{squared_error, squared_error_gradient};
    default: return std::nullopt;
  }
}

}  // namespace shakedown
