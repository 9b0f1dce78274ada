#include "layers/definitions/definition.h"

namespace shakedown {
namespace {

void build_linear(NodeBuilder& b) {
  const auto& spec = b.layer.linear();
  if (b.source().is_image()) {
    throw SpecError("", fmt::format("needs [F] or [T, F] but reads {}; put a flatten before it, or "
                                    "use a conv2d of kernel 1 to act on each pixel",
                                    b.described_input()));
  }
  b.node.shape = b.in();
  b.node.shape.back() = dimension("out", spec.out());
  b.add_weights({b.node.shape.back(), b.in().back()}, !spec.has_bias() || spec.bias());
}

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

std::string linear_module(const Graph& /*graph*/, const Node& node) {
  const Dims& weight = node.parameters[0].dims;
  return fmt::format("nn.Linear({}, {}{})", weight[1], weight[0],
                     node.has_bias() ? "" : ", bias=False");
}

}  // namespace

LayerDefinitions linear_layer() {
  return {
      {.name = "linear",
       .build = build_linear,
       .reference = {linear_output, linear_input_gradient, {linear_weight_gradient, bias_gradient}},
       .pytorch = {call_module, linear_module},
       .width_field = pb::Layer::Linear::kOutFieldNumber}};
}

}  // namespace shakedown
