#include "worker/replica/reference/formulas.h"

#include <algorithm>
#include <cmath>

#include "worker/replica/ops/batch_norm.h"
#include "worker/replica/ops/sliding.h"

namespace shakedown {
namespace {

// One layer's tensors. The rules below take it and the number of an element.
struct Layer {
  const Graph& graph;
  const StepPlan& plan;
  const Node& node;
  const LayerTensors& ids;
  SampledTensors& tensors;

  TensorId input(std::size_t which = 0) const { return plan.layers[node.inputs[which]].output; }
  double x(Index i) const { return tensors.at(input(), i); }
  double y(Index i) const { return tensors.at(ids.output, i); }
  double dy(Index i) const { return tensors.at(ids.output_gradient, i); }
  double saved(int which, Index i) const { return tensors.at(ids.saved[which], i); }
  double weight(Index i) const { return tensors.at(ids.parameters[0].working, i); }
  double bias(Index i) const {
    return ids.parameters.size() > 1 ? tensors.at(ids.parameters[1].working, i) : 0;
  }

  Channels in() const { return channels_of(graph, graph.input_shape(node)); }
  Channels out() const { return channels_of(graph, node.shape); }
  Sliding sliding() const { return Sliding({graph, node}); }
  const std::vector<double>& x_channel(Index c) const { return tensors.channel(input(), in(), c); }
  const std::vector<double>& dy_channel(Index c) const {
    return tensors.channel(ids.output_gradient, out(), c);
  }
};

using Rule = Estimate (*)(const Layer&, Index);

template <class Term>
Estimate sum_of(Index count, Term term) {
  Estimate sum;
  for (Index i = 0; i < count; ++i) sum.add(term(i));
  return sum;
}

template <class Visit>
void visit(const Sliding::Area& area, Visit at) {
  for (Index y = area.y0; y < area.y1; ++y) {
    for (Index x = area.x0; x < area.x1; ++x) at(y, x);
  }
}

Estimate bias_gradient(const Layer& l, Index channel) {
  const std::vector<double>& dy = l.dy_channel(channel);
  return sum_of(std::ssize(dy), [&](Index i) { return dy[i]; });
}

// A convolution's weight, seen as a batch of images: one for each output channel.
Image filters_of(const Layer& l) {
  const Dims& dims = l.node.parameters[0].dims;
  Image filters(l.graph, {dims[1], dims[2], dims[3]});
  filters.batch = dims[0];
  return filters;
}

// The first input channel of an output channel's group.
Index group_start(const Layer& l, const Image& filters, Index out_channel) {
  return out_channel / (filters.batch / l.node.groups) * filters.channels;
}

Estimate conv_output(const Layer& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point at = s.out.point(element);
  const Index first = group_start(l, filters, at.channel);
  Estimate sum;
  visit(s.covered_by(at.y, at.x), [&](Index y, Index x) {
    for (Index c = 0; c < filters.channels; ++c) {
      sum.add(l.x(s.in.at(at.sample, first + c, y, x)) *
              l.weight(filters.at(at.channel, c, y - s.top(at.y), x - s.left(at.x))));
    }
  });
  return sum.add(l.bias(at.channel));
}

Estimate conv_input_gradient(const Layer& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point at = s.in.point(element);
  const Index outputs = filters.batch / l.node.groups;
  const Index first = at.channel / filters.channels * outputs;
  Estimate sum;
  visit(s.covering(at.y, at.x), [&](Index y, Index x) {
    for (Index k = first; k < first + outputs; ++k) {
      sum.add(l.dy(s.out.at(at.sample, k, y, x)) *
              l.weight(
                  filters.at(k, at.channel % filters.channels, at.y - s.top(y), at.x - s.left(x))));
    }
  });
  return sum;
}

Estimate conv_weight_gradient(const Layer& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point tap = filters.point(element);
  const std::vector<double>& dy = l.dy_channel(tap.sample);
  const std::vector<double>& in = l.x_channel(group_start(l, filters, tap.sample) + tap.channel);
  Estimate sum;
  for (Index sample = 0; sample < s.out.batch; ++sample) {
    visit({0, s.out.height, 0, s.out.width}, [&](Index y, Index x) {
      const Index row = s.top(y) + tap.y;
      const Index column = s.left(x) + tap.x;
      if (!s.in.holds(row, column)) return;
      sum.add(dy[(sample * s.out.height + y) * s.out.width + x] *
              in[(sample * s.in.height + row) * s.in.width + column]);
    });
  }
  return sum;
}

Estimate linear_output(const Layer& l, Index element) {
  const Index inputs = l.in().count;
  const Index row = element / l.out().count;
  const Index output = element % l.out().count;
  return sum_of(inputs,
                [&](Index i) { return l.x(row * inputs + i) * l.weight(output * inputs + i); })
      .add(l.bias(output));
}

Estimate linear_input_gradient(const Layer& l, Index element) {
  const Index inputs = l.in().count;
  const Index outputs = l.out().count;
  const std::vector<double>& column =
      l.tensors.channel(l.ids.parameters[0].working, {outputs, inputs, 1}, element % inputs);
  return sum_of(outputs, [&](Index k) { return l.dy(element / inputs * outputs + k) * column[k]; });
}

Estimate linear_weight_gradient(const Layer& l, Index element) {
  const std::vector<double>& dy = l.dy_channel(element / l.in().count);
  const std::vector<double>& in = l.x_channel(element % l.in().count);
  return sum_of(std::ssize(dy), [&](Index row) { return dy[row] * in[row]; });
}

// Batch norm's other results are checked against the statistics and the sums that the layer itself
// reported, and those against the data.
Estimate norm_mean(const Layer& l, Index channel) {
  const std::vector<double>& in = l.x_channel(channel);
  return sum_of(std::ssize(in), [&](Index i) { return in[i] / static_cast<double>(in.size()); });
}

Estimate norm_inverse_deviation(const Layer& l, Index channel) {
  const std::vector<double>& in = l.x_channel(channel);
  const double mean = norm_mean(l, channel).value;
  const Estimate squares =
      sum_of(std::ssize(in), [&](Index i) { return (in[i] - mean) * (in[i] - mean); });
  const double inverse =
      1 / std::sqrt(squares.value / static_cast<double>(in.size()) + kBatchNormEpsilon);
  // A large mean cancels out of the variance, and leaves its rounding behind.
  const double scale = inverse * (1 + mean * mean * inverse * inverse);
  return {inverse, scale * scale, squares.terms};
}

Estimate norm_output(const Layer& l, Index element) {
  const Index c = l.out().channel_of(element);
  const double gain = l.weight(c) * l.saved(1, c);
  return Estimate().add(gain * l.x(element)).add(-gain * l.saved(0, c)).add(l.bias(c));
}

Estimate norm_weight_gradient(const Layer& l, Index channel) {
  const std::vector<double>& dy = l.dy_channel(channel);
  const std::vector<double>& in = l.x_channel(channel);
  const double mean = l.saved(0, channel);
  const double inverse = l.saved(1, channel);
  Estimate sum = sum_of(std::ssize(dy), [&](Index i) { return dy[i] * (in[i] - mean) * inverse; });
  sum.squares += bias_gradient(l, channel).squares * std::pow(mean * inverse, 2);
  return sum;
}

Estimate norm_input_gradient(const Layer& l, Index element) {
  const Index c = l.out().channel_of(element);
  const double gain = l.weight(c) * l.saved(1, c);
  const auto mean_of = [&](int parameter) {
    return l.tensors.at(l.ids.parameters[parameter].gradient, c) /
           static_cast<double>(l.out().per_channel());
  };
  const double slope = gain * l.saved(1, c) * mean_of(0);
  return Estimate()
      .add(gain * l.dy(element))
      .add(-gain * mean_of(1))
      .add(-slope * l.x(element))
      .add(slope * l.saved(0, c));
}

Estimate pool_output(const Layer& l, Index element) {
  const Sliding s = l.sliding();
  const Image::Point at = s.out.point(element);
  Estimate mean;
  double largest = -HUGE_VAL;
  visit(s.covered_by(at.y, at.x), [&](Index y, Index x) {
    const double value = l.x(s.in.at(at.sample, at.channel, y, x));
    mean.add(value / static_cast<double>(s.taps()));
    largest = std::max(largest, value);
  });
  if (l.node.kind != LayerKind::max_pool) return mean;
  return {largest, 0, mean.terms, !std::isfinite(mean.value)};
}

Estimate pool_input_gradient(const Layer& l, Index element) {
  const Sliding s = l.sliding();
  const Image::Point at = s.in.point(element);
  Estimate sum;
  visit(s.covering(at.y, at.x), [&](Index out_y, Index out_x) {
    const double dy = l.dy(s.out.at(at.sample, at.channel, out_y, out_x));
    if (l.node.kind != LayerKind::max_pool) {
      sum.add(dy / static_cast<double>(s.taps()));
      return;
    }
    int larger = 0;
    int unclear = 0;  // Which of equal maxima gets the gradient is a library's own choice.
    visit(s.covered_by(out_y, out_x), [&](Index y, Index x) {
      const double other = l.x(s.in.at(at.sample, at.channel, y, x));
      larger += other > l.x(element) ? 1 : 0;
      unclear += other == l.x(element) ? 1 : 0;
      sum.ambiguous = sum.ambiguous || std::isnan(other);
    });
    sum.ambiguous = sum.ambiguous || (larger == 0 && unclear > 1);
    sum.add(larger == 0 ? dy : 0);
  });
  return sum;
}

Estimate relu_output(const Layer& l, Index i) { return Estimate().add(std::max(l.x(i), 0.0)); }
Estimate relu_gradient(const Layer& l, Index i) { return Estimate().add(l.y(i) > 0 ? l.dy(i) : 0); }

// Not by std::tanh, which is what the CPU's engine calls.
Estimate tanh_output(const Layer& l, Index i) {
  const double grown = std::expm1(-2 * std::abs(l.x(i)));
  return Estimate().add(std::copysign(grown / (grown + 2), l.x(i)));
}
Estimate tanh_gradient(const Layer& l, Index i) {
  return Estimate().add(l.dy(i)).add(-l.dy(i) * l.y(i) * l.y(i));
}

Estimate add_output(const Layer& l, Index i) {
  return sum_of(std::ssize(l.node.inputs), [&](Index k) { return l.tensors.at(l.input(k), i); });
}

Estimate summed_gradient(const Layer& l, Index i) {
  const std::vector<TensorId>& terms = l.ids.gradient_terms;
  return sum_of(std::ssize(terms), [&](Index k) { return l.tensors.at(terms[k], i); });
}

// Flatten gives an image's values in the order of NCHW, however they are stored.
Estimate flatten_output(const Layer& l, Index i) {
  const Dims& shape = l.graph.input_shape(l.node);
  if (shape.size() != 3) return Estimate().add(l.x(i));
  const Image stored(l.graph, shape);
  Image flat = stored;
  flat.channels_last = false;
  const Image::Point at = flat.point(i);
  return Estimate().add(l.x(stored.at(at.sample, at.channel, at.y, at.x)));
}

Estimate flatten_gradient(const Layer& l, Index i) {
  const Dims& shape = l.graph.input_shape(l.node);
  if (shape.size() != 3) return Estimate().add(l.dy(i));
  Image image(l.graph, shape);
  const Image::Point at = image.point(i);
  image.channels_last = false;
  return Estimate().add(l.dy(image.at(at.sample, at.channel, at.y, at.x)));
}

Estimate loss_output(const Layer& l, Index sample) {
  const Index size = count_elements(l.graph.input_shape(l.node));
  return sum_of(size, [&](Index i) {
    const double error = l.x(sample * size + i) - l.saved(0, sample * size + i);
    return error * error / static_cast<double>(size);
  });
}

Estimate loss_gradient(const Layer& l, Index i) {
  const double factor = 2 * l.graph.loss_scale() / static_cast<double>(l.in().elements());
  return Estimate().add(factor * l.x(i)).add(-factor * l.saved(0, i));
}

struct Rules {
  Rule output = nullptr;
  Rule input_gradient = nullptr;
  std::vector<Rule> parameter_gradients;
  std::vector<Rule> saved;
};

Rules rules_of(LayerKind kind) {
  switch (kind) {
    case LayerKind::input: return {};
    case LayerKind::conv2d:
      return {conv_output, conv_input_gradient, {conv_weight_gradient, bias_gradient}};
    case LayerKind::linear:
      return {linear_output, linear_input_gradient, {linear_weight_gradient, bias_gradient}};
    case LayerKind::batch_norm:
      return {norm_output,
              norm_input_gradient,
              {norm_weight_gradient, bias_gradient},
              {norm_mean, norm_inverse_deviation}};
    case LayerKind::max_pool:
    case LayerKind::avg_pool:
    case LayerKind::global_avg_pool: return {pool_output, pool_input_gradient};
    case LayerKind::relu: return {relu_output, relu_gradient};
    case LayerKind::tanh: return {tanh_output, tanh_gradient};
    case LayerKind::add: return {add_output};  // Its gradient is not computed, only passed on.
    case LayerKind::flatten: return {flatten_output, flatten_gradient};
    case LayerKind::loss: return {loss_output, loss_gradient};
  }
  return {};
}

}  // namespace

std::map<TensorId, Formula> formulas_for(const Graph& graph, const StepPlan& plan,
                                         const Stage& stage, SampledTensors& tensors) {
  std::map<TensorId, Formula> formulas;
  if (stage.node < 0) return formulas;
  const Layer layer{graph, plan, graph.nodes[stage.node], plan.layers[stage.node], tensors};
  const Rules rules = rules_of(layer.node.kind);
  const auto offer = [&](TensorId result, Rule rule) {
    if (result == kNoTensor || rule == nullptr) return;
    formulas[result] = [layer, rule](Index element) { return rule(layer, element); };
  };
  if (stage.action == Action::forward) {
    offer(layer.ids.output, rules.output);
    for (std::size_t i = 0; i < rules.saved.size(); ++i) offer(layer.ids.saved[i], rules.saved[i]);
  } else if (stage.action == Action::sum_gradients) {
    offer(layer.ids.output_gradient, summed_gradient);
  } else if (stage.action == Action::backward) {
    offer(layer.ids.input_gradient, rules.input_gradient);
    for (std::size_t i = 0; i < layer.ids.parameters.size(); ++i)
      offer(layer.ids.parameters[i].gradient, rules.parameter_gradients[i]);
  }
  return formulas;
}

}  // namespace shakedown
