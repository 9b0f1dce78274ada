// The layers that apply one function to each element.
#include <numbers>

#include "layers/definitions/definition.h"
#include "layers/kernels/activations.h"

namespace shakedown {
namespace {

template <RareFunction::Kind kKind>
void build_rare(NodeBuilder& b) {
  constexpr double kLargest = 1e30;
  RareFunction function{kKind, b.layer.scale().has_by() ? b.layer.scale().by() : 1,
                        b.layer.scale().plus()};
  if (b.layer.has_leaky_relu())
    function.slope = b.layer.leaky_relu().has_slope() ? b.layer.leaky_relu().slope() : 0.01;
  if (std::isnan(function.slope + function.offset) ||
      std::max(std::abs(function.slope), std::abs(function.offset)) > kLargest)
    throw SpecError("", "needs numbers from -1e30 to 1e30");
  b.node.layer_options = function;
  keep_shape_and_input(b);
}

Estimate relu_output(const LayerView& l, Index i) { return Estimate().add(std::max(l.x(i), 0.0)); }
Estimate relu_gradient(const LayerView& l, Index i) {
  return Estimate().add(l.y(i) > 0 ? l.dy(i) : 0);
}

// Not by std::tanh, which is what the CPU's engine calls.
Estimate tanh_output(const LayerView& l, Index i) {
  const double grown = std::expm1(-2 * std::abs(l.x(i)));
  return Estimate().add(std::copysign(grown / (grown + 2), l.x(i)));
}
Estimate tanh_gradient(const LayerView& l, Index i) {
  return Estimate().add(l.dy(i)).add(-l.dy(i) * l.y(i) * l.y(i));
}

Estimate sigmoid_output(const LayerView& l, Index i) {
  const double small = std::exp(-std::abs(l.x(i)));
  return Estimate().add((l.x(i) < 0 ? small : 1) / (1 + small));
}
Estimate sigmoid_gradient(const LayerView& l, Index i) {
  return Estimate().add(l.dy(i) * l.y(i)).add(-l.dy(i) * l.y(i) * l.y(i));
}

void build_gelu(NodeBuilder& b) {
  b.node.layer_options = GeluOptions{b.layer.gelu().tanh()};
  keep_shape_and_input(b);
}

// GELU is x (1 + s) / 2, where s runs from -1 to 1. These are s and its slope.
std::pair<double, double> gelu_step(const LayerView& l, double x) {
  const double peak = std::sqrt(2 / std::numbers::pi);
  if (!l.node.options<GeluOptions>().tanh)
    return {std::erf(x / std::numbers::sqrt2), peak * std::exp(-x * x / 2)};
  const double step = std::tanh(peak * (x + 0.044715 * x * x * x));
  return {step, (1 - step * step) * peak * (1 + 3 * 0.044715 * x * x)};
}
Estimate gelu_output(const LayerView& l, Index i) {
  const double x = l.x(i);
  return Estimate().add(x / 2).add(x / 2 * gelu_step(l, x).first);
}
Estimate gelu_gradient(const LayerView& l, Index i) {
  const auto [step, slope] = gelu_step(l, l.x(i));
  return Estimate().add(l.dy(i) / 2).add(l.dy(i) / 2 * step).add(l.dy(i) / 2 * l.x(i) * slope);
}

// With e = exp(x) and n = e (e + 2), tanh(log(1 + e)) is n / (n + 2). From x = 50 on it is 1.
Estimate mish_output(const LayerView& l, Index i) {
  const double e = std::exp(std::min(l.x(i), 50.0));
  return Estimate().add(l.x(i) * e * (e + 2) / (e * (e + 2) + 2));
}
Estimate mish_gradient(const LayerView& l, Index i) {
  const double e = std::exp(std::min(l.x(i), 50.0));
  const double n = e * (e + 2);
  return Estimate()
      .add(l.dy(i) * n / (n + 2))
      .add(l.dy(i) * l.x(i) * 4 * e * (e + 1) / ((n + 2) * (n + 2)));
}

// Between its bends, each piece of a function is the sum of the terms that it adds.
Estimate rare_output(const LayerView& l, Index i) {
  const auto& function = l.node.options<RareFunction>();
  const double x = l.x(i);
  switch (function.kind) {
    case RareFunction::Kind::scale: return Estimate().add(function.slope * x).add(function.offset);
    case RareFunction::Kind::relu6: return Estimate().add(std::clamp(x, 0.0, 6.0));
    case RareFunction::Kind::leaky_relu: return Estimate().add(x > 0 ? x : function.slope * x);
    case RareFunction::Kind::elu:
      return x > 0 ? Estimate().add(x) : Estimate().add(std::exp(x)).add(-1);
    case RareFunction::Kind::silu: return Estimate().add(x * sigmoid_output(l, i).value);
    case RareFunction::Kind::hardsigmoid:
      return Estimate().add(std::clamp(x, -3.0, 3.0) / 6).add(0.5);
    case RareFunction::Kind::hardswish:
      return Estimate().add(x * std::clamp(x, -3.0, 3.0) / 6).add(x / 2);
  }
  return {.ambiguous = true};
}
Estimate rare_gradient(const LayerView& l, Index i) {
  const auto& function = l.node.options<RareFunction>();
  const double x = l.x(i);
  const auto slope = [&](double first, double second = 0) {
    return Estimate().add(l.dy(i) * first).add(l.dy(i) * second);
  };
  const double gate = sigmoid_output(l, i).value;
  switch (function.kind) {
    case RareFunction::Kind::scale: return slope(function.slope);
    case RareFunction::Kind::relu6: return slope(x > 0 && x < 6 ? 1 : 0);
    case RareFunction::Kind::leaky_relu: return slope(x > 0 ? 1 : function.slope);
    case RareFunction::Kind::elu: return slope(std::exp(std::min(x, 0.0)));
    case RareFunction::Kind::silu: return slope(gate, x * gate * (1 - gate));
    case RareFunction::Kind::hardsigmoid: return slope(std::abs(x) < 3 ? 1.0 / 6 : 0);
    case RareFunction::Kind::hardswish:
      return std::abs(x) < 3 ? slope(0.5, x / 3) : slope(x > 0 ? 1 : 0);
  }
  return {.ambiguous = true};
}

std::string call_gelu(const PytorchCall& c) {
  return fmt::format("F.gelu({}{})", c.x,
                     c.node.options<GeluOptions>().tanh ? ", approximate=\"tanh\"" : "");
}

std::string call_scale(const PytorchCall& c) {
  const auto& scale = c.node.options<RareFunction>();
  return fmt::format("{} * {} + {}", c.x, scale.slope, scale.offset);
}

std::string call_leaky_relu(const PytorchCall& c) {
  return fmt::format("F.leaky_relu({}, {})", c.x, c.node.options<RareFunction>().slope);
}

}  // namespace

LayerDefinitions activation_layer() {
  using enum RareFunction::Kind;
  const Formulas rare{rare_output, rare_gradient};
  const PytorchForm same{call_functional};
  const auto rectifier = [](LayerDefinition layer) {
    layer.rectifies = true;
    return layer;
  };
  return {rectifier({"relu", keep_shape_and_output, {relu_output, relu_gradient}, same}),
          {"tanh", keep_shape_and_output, {tanh_output, tanh_gradient}, same},
          {"sigmoid", keep_shape_and_output, {sigmoid_output, sigmoid_gradient}, same},
          rectifier({.name = "gelu",
                     .build = build_gelu,
                     .reference = {gelu_output, gelu_gradient},
                     .pytorch = {call_gelu},
                     .reads_back_results = true}),
          rectifier({"mish", keep_shape_and_input, {mish_output, mish_gradient}, same}),
          {"scale", build_rare<scale>, rare, {call_scale}},
          rectifier({"relu6", build_rare<relu6>, rare, same}),
          rectifier({"leaky_relu", build_rare<leaky_relu>, rare, {call_leaky_relu}}),
          rectifier({"elu", build_rare<elu>, rare, same}),
          rectifier({"silu", build_rare<silu>, rare, same}),
          {"hardsigmoid", build_rare<hardsigmoid>, rare, same},
          rectifier({"hardswish", build_rare<hardswish>, rare, same})};
}

}  // namespace shakedown
