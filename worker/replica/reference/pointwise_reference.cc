// The formulas of the activations, dropout, and the layers that join others.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/replica/reference/rules.h"

namespace shakedown {
namespace {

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

Estimate gelu_output(const LayerView& l, Index i) {
  const double x = l.x(i);
  return Estimate().add(x / 2).add(x / 2 * std::erf(x / std::numbers::sqrt2));
}
Estimate gelu_gradient(const LayerView& l, Index i) {
  const double x = l.x(i);
  return Estimate()
      .add(l.dy(i) / 2)
      .add(l.dy(i) / 2 * std::erf(x / std::numbers::sqrt2))
      .add(l.dy(i) * x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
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

// Between its bends, each piece of a curve is the sum of the terms that it adds.
Estimate curve_output(const LayerView& l, Index i) {
  const Curve& curve = l.node.curve;
  const double x = l.x(i);
  switch (curve.kind) {
    case Curve::Kind::scale: return Estimate().add(curve.slope * x).add(curve.offset);
    case Curve::Kind::relu6: return Estimate().add(std::clamp(x, 0.0, 6.0));
    case Curve::Kind::leaky_relu: return Estimate().add(x > 0 ? x : curve.slope * x);
    case Curve::Kind::elu: return x > 0 ? Estimate().add(x) : Estimate().add(std::exp(x)).add(-1);
    case Curve::Kind::silu: return Estimate().add(x * sigmoid_output(l, i).value);
    case Curve::Kind::hardsigmoid: return Estimate().add(std::clamp(x, -3.0, 3.0) / 6).add(0.5);
    case Curve::Kind::hardswish: return Estimate().add(x * std::clamp(x, -3.0, 3.0) / 6).add(x / 2);
  }
  return {.ambiguous = true};
}
Estimate curve_gradient(const LayerView& l, Index i) {
  const Curve& curve = l.node.curve;
  const double x = l.x(i);
  const auto slope = [&](double first, double second = 0) {
    return Estimate().add(l.dy(i) * first).add(l.dy(i) * second);
  };
  const double gate = sigmoid_output(l, i).value;
  switch (curve.kind) {
    case Curve::Kind::scale: return slope(curve.slope);
    case Curve::Kind::relu6: return slope(x > 0 && x < 6 ? 1 : 0);
    case Curve::Kind::leaky_relu: return slope(x > 0 ? 1 : curve.slope);
    case Curve::Kind::elu: return slope(std::exp(std::min(x, 0.0)));
    case Curve::Kind::silu: return slope(gate, x * gate * (1 - gate));
    case Curve::Kind::hardsigmoid: return slope(std::abs(x) < 3 ? 1.0 / 6 : 0);
    case Curve::Kind::hardswish: return std::abs(x) < 3 ? slope(0.5, x / 3) : slope(x > 0 ? 1 : 0);
  }
  return {.ambiguous = true};
}

Estimate dropout_output(const LayerView& l, Index i) {
  return Estimate().add(l.saved(0, i) == 0 ? 0 : l.x(i) / (1 - l.node.probability));
}
Estimate dropout_gradient(const LayerView& l, Index i) {
  return Estimate().add(l.saved(0, i) == 0 ? 0 : l.dy(i) / (1 - l.node.probability));
}

Estimate add_output(const LayerView& l, Index i) {
  return sum_of(std::ssize(l.node.inputs), [&](Index k) { return l.tensors.at(l.input(k), i); });
}

const Node& source(const LayerView& l, std::size_t k) { return l.graph.nodes[l.node.inputs[k]]; }

double product_without(const LayerView& l, std::optional<std::size_t> left_out, Index element) {
  const Index gate =
      element / count_elements(l.node.shape) * l.out().count + l.out().channel_of(element);
  double product = 1;
  for (std::size_t k = 0; k < l.node.inputs.size(); ++k) {
    if (k != left_out)
      product *= l.tensors.at(l.input(k), source(l, k).shape == l.node.shape ? element : gate);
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
  if (source(l, l.which).shape == l.node.shape) return Estimate().add(term(i));
  const Image image(l.graph, l.node);
  return sum_of(image.pixels(), [&](Index pixel) {
    return term(
        image.at(i / image.channels, i % image.channels, pixel / image.width, pixel % image.width));
  });
}

Estimate concat_output(const LayerView& l, Index i) {
  Index feature = l.out().channel_of(i);
  for (std::size_t k = 0;; ++k) {
    const Channels part = channels_of(l.graph, source(l, k));
    if (feature < part.count)
      return Estimate().add(
          l.tensors.at(l.input(k), part.element_of(feature, l.out().value_of(i))));
    feature -= part.count;
  }
}

Estimate concat_gradient(const LayerView& l, Index i) {
  const Channels part = channels_of(l.graph, source(l, l.which));
  Index feature = part.channel_of(i);
  for (std::size_t k = 0; k < l.which; ++k) feature += source(l, k).features();
  return Estimate().add(l.dy(l.out().element_of(feature, part.value_of(i))));
}

}  // namespace

std::optional<Rules> pointwise_rules(LayerKind kind) {
  switch (kind) {
    case LayerKind::relu: return Rules{relu_output, relu_gradient};
    case LayerKind::tanh: return Rules{tanh_output, tanh_gradient};
    case LayerKind::sigmoid: return Rules{sigmoid_output, sigmoid_gradient};
    case LayerKind::gelu: return Rules{gelu_output, gelu_gradient};
    case LayerKind::mish: return Rules{mish_output, mish_gradient};
    case LayerKind::curve: return Rules{curve_output, curve_gradient};
    case LayerKind::dropout: return Rules{dropout_output, dropout_gradient};
    case LayerKind::add: return Rules{add_output};  // Its gradient is not computed, only passed on.
    case LayerKind::mul: return Rules{mul_output, mul_gradient};
    case LayerKind::concat: return Rules{concat_output, concat_gradient};
    default: return std::nullopt;
  }
}

}  // namespace shakedown
