// Softmax, its logarithm, and the loss that is built on them.
#include "layers/definitions/definition.h"

namespace shakedown {
namespace {

void build_cross_entropy(NodeBuilder& b) {
  const std::int64_t classes = b.source().features();
  if (classes < 2 || classes > kMaxDimension) {
    throw SpecError("", fmt::format("cross_entropy needs from 2 to {} classes but reads {}",
                                    kMaxDimension, b.described_input()));
  }
  b.node.shape = {count_elements(b.in()) / classes};
  b.node.saved = {{"loss.target", b.graph.elements(b.node), DType::i32},
                  {"loss.log_sum", b.graph.elements(b.node), b.graph.master_type}};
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

Estimate log_sum_of_row(const LayerView& l, Index row) {
  const Index first = l.in().element_of(0, row);
  const Estimate logarithm = log_softmax_output(l, first);
  return {l.x(first) - logarithm.value, 1, logarithm.terms};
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

std::string call_softmax(const PytorchCall& c) {
  return fmt::format("F.{}({}, dim={})", c.node.kind_name, c.x, c.node.is_image() ? 1 : -1);
}

}  // namespace

LayerDefinitions softmax_layer() {
  return {{"softmax", keep_shape_and_output, {softmax_output, softmax_gradient}, {call_softmax}},
          {"log_softmax",
           keep_shape_and_output,
           {log_softmax_output, log_softmax_gradient},
           {call_softmax}},
          {.name = "cross_entropy",
           .build = build_cross_entropy,
           .reference = {cross_entropy, cross_entropy_gradient, {}, {nullptr, log_sum_of_row}},
           .reads_back_results = true}};
}

}  // namespace shakedown
