// The formulas of convolution, batch norm and the pools.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "worker/replica/ops/batch_norm.h"
#include "worker/replica/reference/rules.h"

namespace shakedown {
namespace {

template <class Visit>
void visit(const Sliding::Area& area, Visit at) {
  for (Index y = area.y0; y < area.y1; ++y) {
    for (Index x = area.x0; x < area.x1; ++x) at(y, x);
  }
}

// A convolution's weight, seen as a batch of images: one for each output channel.
Image filters_of(const LayerView& l) {
  const Dims& dims = l.node.parameters[0].dims;
  return {dims[0], {dims[1], dims[2], dims[3]}, l.node.channels_last()};
}

// The first input channel of an output channel's group.
Index group_start(const LayerView& l, const Image& filters, Index out_channel) {
  return out_channel / (filters.batch / l.node.groups) * filters.channels;
}

Estimate conv_output(const LayerView& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point at = s.out.point(element);
  const Index first = group_start(l, filters, at.channel);
  Estimate sum;
  visit({0, filters.height, 0, filters.width}, [&](Index down, Index across) {
    const Index y = s.top(at.y) + down * s.window.dilation.height;
    const Index x = s.left(at.x) + across * s.window.dilation.width;
    for (Index c = 0; c < filters.channels && s.in.holds(y, x); ++c) {
      sum.add(l.x(s.in.at(at.sample, first + c, y, x)) *
              l.weight(filters.at(at.channel, c, down, across)));
    }
  });
  return sum.add(l.bias(at.channel));
}

Estimate conv_input_gradient(const LayerView& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point at = s.in.point(element);
  const Index outputs = filters.batch / l.node.groups;
  const Index first = at.channel / filters.channels * outputs;
  Estimate sum;
  visit(s.covering(at.y, at.x), [&](Index y, Index x) {
    const auto down = std::div(at.y - s.top(y), s.window.dilation.height);
    const auto across = std::div(at.x - s.left(x), s.window.dilation.width);
    for (Index k = first; k < first + outputs && down.rem == 0 && across.rem == 0; ++k) {
      sum.add(l.dy(s.out.at(at.sample, k, y, x)) *
              l.weight(filters.at(k, at.channel % filters.channels, down.quot, across.quot)));
    }
  });
  return sum;
}

Estimate conv_weight_gradient(const LayerView& l, Index element) {
  const Sliding s = l.sliding();
  const Image filters = filters_of(l);
  const Image::Point tap = filters.point(element);
  const std::vector<double>& dy = l.dy_channel(tap.sample);
  const std::vector<double>& in = l.x_channel(group_start(l, filters, tap.sample) + tap.channel);
  Estimate sum;
  for (Index sample = 0; sample < s.out.batch; ++sample) {
    visit({0, s.out.height, 0, s.out.width}, [&](Index y, Index x) {
      const Index row = s.top(y) + tap.y * s.window.dilation.height;
      const Index column = s.left(x) + tap.x * s.window.dilation.width;
      if (!s.in.holds(row, column)) return;
      sum.add(dy[(sample * s.out.height + y) * s.out.width + x] *
              in[(sample * s.in.height + row) * s.in.width + column]);
    });
  }
  return sum;
}

// Batch norm's other results are checked against the statistics and the sums that the layer itself
// reported, and those against the data.
Estimate norm_mean(const LayerView& l, Index channel) {
  const std::vector<double>& in = l.x_channel(channel);
  return sum_of(std::ssize(in), [&](Index i) { return in[i] / static_cast<double>(in.size()); });
}

Estimate norm_inverse_deviation(const LayerView& l, Index channel) {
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

Estimate norm_output(const LayerView& l, Index element) {
  const Index c = l.out().channel_of(element);
  const double gain = l.weight(c) * l.saved(1, c);
  return Estimate().add(gain * l.x(element)).add(-gain * l.saved(0, c)).add(l.bias(c));
}

Estimate norm_weight_gradient(const LayerView& l, Index channel) {
  const std::vector<double>& dy = l.dy_channel(channel);
  const std::vector<double>& in = l.x_channel(channel);
  const double mean = l.saved(0, channel);
  const double inverse = l.saved(1, channel);
  Estimate sum = sum_of(std::ssize(dy), [&](Index i) { return dy[i] * (in[i] - mean) * inverse; });
  sum.squares += bias_gradient(l, channel).squares * std::pow(mean * inverse, 2);
  return sum;
}

Estimate norm_input_gradient(const LayerView& l, Index element) {
  const Index c = l.out().channel_of(element);
  const double gain = l.weight(c) * l.saved(1, c);
  const auto mean_of = [&](int parameter) {
    return l.tensors.at(l.ids.uses[parameter].gradient, c) /
           static_cast<double>(l.out().per_channel());
  };
  const double slope = gain * l.saved(1, c) * mean_of(0);
  return Estimate()
      .add(gain * l.dy(element))
      .add(-gain * mean_of(1))
      .add(-slope * l.x(element))
      .add(slope * l.saved(0, c));
}

Estimate pool_output(const LayerView& l, Index element) {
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

Estimate pool_input_gradient(const LayerView& l, Index element) {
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

}  // namespace

std::optional<Rules> image_rules(LayerKind kind) {
  switch (kind) {
    case LayerKind::conv2d:
      return Rules{conv_output, conv_input_gradient, {conv_weight_gradient, bias_gradient}};
    case LayerKind::batch_norm:
      return Rules{norm_output,
                   norm_input_gradient,
                   {norm_weight_gradient, bias_gradient},
                   {norm_mean, norm_inverse_deviation}};
    case LayerKind::max_pool:
    case LayerKind::avg_pool:
    case LayerKind::global_avg_pool: return Rules{pool_output, pool_input_gradient};
    default: return std::nullopt;
  }
}

}  // namespace shakedown
