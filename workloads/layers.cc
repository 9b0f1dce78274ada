#include "workloads/layers.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "workloads/errors.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

using Sizes = google::protobuf::RepeatedField<std::uint32_t>;

std::int64_t dimension(const std::string& field, std::int64_t value, std::int64_t least = 1) {
  if (value < least || value > kMaxDimension) {
    throw SpecError(field, fmt::format("needs a value from {} to {}", least, kMaxDimension));
  }
  return value;
}

Extent extent(const std::string& field, const Sizes& sizes, std::optional<Extent> fallback,
              std::int64_t least = 1) {
  if (sizes.empty() && fallback) return *fallback;
  if (sizes.empty() || sizes.size() > 2) {
    throw SpecError(field, "needs one number, or a height and a width");
  }
  return {dimension(field, sizes[0], least), dimension(field, *sizes.rbegin(), least)};
}

// Fills in a node whose name and inputs are set. Each public method is one kind's rule.
class Rules {
 public:
  Rules(Node& node, const Graph& graph)
      : node_(node), graph_(graph), in_(graph.input_shape(node)) {}

  void conv2d(const pb::Layer::Conv2d& spec) {
    need_image();
    const std::int64_t out = dimension("out", spec.out());
    node_.groups = spec.has_groups() ? dimension("groups", spec.groups()) : 1;
    if (in_[0] % node_.groups != 0 || out % node_.groups != 0) {
      throw SpecError("groups", fmt::format("{} must divide the {} input and {} output channels",
                                            node_.groups, in_[0], out));
    }
    const Extent kernel = extent("kernel", spec.kernel(), std::nullopt);
    slide(out, {kernel, extent("stride", spec.stride(), Extent{1, 1}),
                extent("padding", spec.padding(), Extent{}, 0)});
    weigh({out, in_[0] / node_.groups, kernel.height, kernel.width},
          !spec.has_bias() || spec.bias());
  }

  void linear(const pb::Layer::Linear& spec) {
    if (in_.size() == 3) {
      throw SpecError("",
                      fmt::format("needs [F] or [T, F] but reads {}; put a flatten before it, or "
                                  "use a conv2d of kernel 1 to act on each pixel",
                                  described_input()));
    }
    node_.shape = in_;
    node_.shape.back() = dimension("out", spec.out());
    weigh({node_.shape.back(), in_.back()}, !spec.has_bias() || spec.bias());
  }

  void batch_norm() {
    if (in_.size() == 2)
      throw SpecError("", "needs [C, H, W] or [C] but reads " + described_input());
    const std::int64_t channels = in_[0];
    if (graph_.batch * count_elements(in_) == channels) {
      throw SpecError("",
                      fmt::format("needs more than one value for each channel but reads {} with "
                                  "a batch of 1",
                                  described_input()));
    }
    node_.shape = in_;
    node_.parameters = {{node_.name + ".weight", {channels}, {1, 0.5}},
                        {node_.name + ".bias", {channels}, {0, 0.25}}};
    node_.buffers = {{node_.name + ".running_mean", {channels}, {0, 0.25}},
                     {node_.name + ".running_var", {channels}, {1, 0.5}}};
    node_.saved = {{node_.name + ".mean", channels}, {node_.name + ".inverse_deviation", channels}};
    node_.backward_reads_input = true;
  }

  void pool(const pb::Layer::Pool& spec) {
    need_image();
    const Extent kernel = extent("kernel", spec.kernel(), std::nullopt);
    const Extent padding = extent("padding", spec.padding(), Extent{}, 0);
    if (2 * padding.height > kernel.height || 2 * padding.width > kernel.width) {
      throw SpecError("padding", "must be at most half of the kernel");
    }
    slide(in_[0], {kernel, extent("stride", spec.stride(), kernel), padding});
    node_.backward_reads_input = node_.backward_reads_output = true;
  }

  void global_avg_pool() {
    need_image();
    slide(in_[0], {{in_[1], in_[2]}, {1, 1}, {}});
  }

  void activation() {
    node_.shape = in_;
    node_.backward_reads_output = true;
  }

  void add() {
    for (const int input : node_.inputs) {
      const Node& other = graph_.nodes[input];
      if (other.shape == in_) continue;
      throw SpecError(
          "", fmt::format("needs equal shapes but reads {} and {} from {}", described_input(),
                          format_dims(other.shape), quote(other.name)));
    }
    node_.shape = in_;
  }

  void flatten() { node_.shape = {count_elements(in_)}; }

 private:
  const Node& source() const { return graph_.nodes[node_.inputs.front()]; }

  std::string described_input() const {
    return fmt::format("{} from {}", format_dims(in_), quote(source().name));
  }

  void need_image() const {
    if (in_.size() != 3) throw SpecError("", "needs [C, H, W] but reads " + described_input());
  }

  void slide(std::int64_t channels, const Window& window) {
    const std::int64_t height = in_[1] + 2 * window.padding.height - window.kernel.height;
    const std::int64_t width = in_[2] + 2 * window.padding.width - window.kernel.width;
    if (height < 0 || width < 0) {
      throw SpecError("kernel", fmt::format("{}x{} does not fit in {}", window.kernel.height,
                                            window.kernel.width, described_input()));
    }
    node_.window = window;
    node_.shape = {channels, height / window.stride.height + 1, width / window.stride.width + 1};
    if (std::max(node_.shape[1], node_.shape[2]) > kMaxDimension) {
      throw SpecError("padding", "makes the output too large: " + format_dims(node_.shape));
    }
  }

  // Weights keep the variance of activations steady, so that deep models neither fade nor explode.
  void weigh(const Dims& dims, bool bias) {
    const std::int64_t fan_in = count_elements(dims) / dims[0];
    const double gain = source().kind == LayerKind::relu ? 2 : 1;
    const double spread = std::sqrt(3 * gain / static_cast<double>(fan_in));
    node_.parameters.push_back({node_.name + ".weight", dims, {0, spread}, true});
    if (bias) node_.parameters.push_back({node_.name + ".bias", {dims[0]}, {0, 0.1}, true});
    node_.forward_flops =
        2 * static_cast<double>(fan_in) * static_cast<double>(count_elements(node_.shape));
    node_.backward_reads_input = true;
  }

  Node& node_;
  const Graph& graph_;
  const Dims& in_;
};

LayerKind apply_rule(const pb::Layer& layer, Rules rules) {
  switch (layer.kind_case()) {
    case pb::Layer::kConv2D: rules.conv2d(layer.conv2d()); return LayerKind::conv2d;
    case pb::Layer::kBatchNorm: rules.batch_norm(); return LayerKind::batch_norm;
    case pb::Layer::kLinear: rules.linear(layer.linear()); return LayerKind::linear;
    case pb::Layer::kMaxPool: rules.pool(layer.max_pool()); return LayerKind::max_pool;
    case pb::Layer::kAvgPool: rules.pool(layer.avg_pool()); return LayerKind::avg_pool;
    case pb::Layer::kGlobalAvgPool: rules.global_avg_pool(); return LayerKind::global_avg_pool;
    case pb::Layer::kRelu: rules.activation(); return LayerKind::relu;
    case pb::Layer::kTanh: rules.activation(); return LayerKind::tanh;
    case pb::Layer::kAdd: rules.add(); return LayerKind::add;
    case pb::Layer::kFlatten: rules.flatten(); return LayerKind::flatten;
    case pb::Layer::kResnet:
    case pb::Layer::KIND_NOT_SET: break;
  }
  throw std::logic_error("not a plain layer");
}

}  // namespace

std::string kind_name(const pb::Layer& layer) {
  const auto* field = pb::Layer::descriptor()->FindFieldByNumber(layer.kind_case());
  if (field == nullptr) throw SpecError("", "needs a kind of layer, such as conv2d or relu");
  return std::string(field->name());
}

Node input_node(const Dims& shape) {
  if (shape.empty() || shape.size() > 3) {
    throw SpecError("", "needs the shape of one sample: [C, H, W], [T, F] or [F]");
  }
  for (const std::int64_t size : shape) dimension("", size);
  return {.name = "input", .kind = LayerKind::input, .kind_name = "input", .shape = shape};
}

Node layer_node(const pb::Layer& layer, const std::vector<int>& inputs, const Graph& graph) {
  Node node{.name = layer.name(), .kind_name = kind_name(layer), .inputs = inputs};
  if (layer.has_add() ? inputs.size() < 2 : inputs.size() > 1) {
    throw SpecError("from", layer.has_add() ? "add needs two or more layers, as in from: [a, b]"
                                            : node.kind_name + " reads exactly one layer");
  }
  try {
    node.kind = apply_rule(layer, Rules(node, graph));
  } catch (const SpecError& error) {
    throw SpecError(node.kind_name + (error.field().empty() ? "" : "." + error.field()),
                    error.what());
  }
  return node;
}

Node loss_node(const Graph& graph) {
  return {.name = "loss",
          .kind = LayerKind::loss,
          .kind_name = "mse",
          .inputs = {static_cast<int>(graph.nodes.size()) - 1},
          .shape = {1},
          .saved = {{"loss.target", graph.elements(graph.nodes.back())}},
          .backward_reads_input = true};
}

}  // namespace shakedown
