#include "layers/definitions/definition.h"
#include "layers/kernels/batch_norm.h"

namespace shakedown {
namespace {

void build_batch_norm(NodeBuilder& b) {
  if (b.in().size() != 1 && !b.source().is_image())
    throw SpecError("", "needs [C, H, W] or [C] but reads " + b.described_input());
  const std::int64_t channels = b.in()[0];
  // A replica whose share of a global batch is too small fails when it runs, as in PyTorch.
  if (std::max(b.graph.batch, b.graph.global_batch) * count_elements(b.in()) == channels) {
    throw SpecError("", fmt::format("needs more than one value for each channel but reads {} with "
                                    "a batch of 1",
                                    b.described_input()));
  }
  b.add_normalisation(channels, channels);
  b.node.buffers = {{b.node.name + ".running_mean", {channels}, {0, 0.25}},
                    {b.node.name + ".running_var", {channels}, {1, 0.5}}};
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

std::string batch_norm_module(const Graph& /*graph*/, const Node& node) {
  return fmt::format("nn.BatchNorm{}d({})", node.is_image() ? 2 : 1, node.shape[0]);
}

}  // namespace

LayerDefinitions batch_norm_layer() {
  return {{.name = "batch_norm",
           .build = build_batch_norm,
           .reference = {norm_output,
                         norm_input_gradient,
                         {norm_weight_gradient, bias_gradient},
                         {norm_mean, norm_inverse_deviation}},
           .pytorch = {call_module, batch_norm_module},
           .shares_all_tensors = true,
           .cudnn_counts_in_32_bits = true}};
}

}  // namespace shakedown
