#include "workloads/graph/layers.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "workloads/graph/moves.h"
#include "workloads/graph/parameters.h"

namespace shakedown {
namespace {

using Sizes = google::protobuf::RepeatedField<std::uint32_t>;

Extent extent(const std::string& field, const Sizes& sizes, std::optional<Extent> fallback,
              std::int64_t least = 1) {
  if (sizes.empty() && fallback) return *fallback;
  if (sizes.empty() || sizes.size() > 2) {
    throw SpecError(field, "needs one number, or a height and a width");
  }
  return {dimension(field, sizes[0], least), dimension(field, *sizes.rbegin(), least)};
}

bool rectifies(const Node& node) {
  using enum LayerKind;
  return node.kind == relu || node.kind == gelu || node.kind == mish ||
         (node.kind == curve && node.curve.kind != Curve::Kind::scale &&
          node.curve.kind != Curve::Kind::hardsigmoid);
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
                extent("padding", spec.padding(), Extent{}, 0),
                extent("dilation", spec.dilation(), Extent{1, 1})});
    weigh({out, in_[0] / node_.groups, kernel.height, kernel.width},
          !spec.has_bias() || spec.bias());
  }

  void linear(const pb::Layer::Linear& spec) {
    if (source().is_image()) {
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
    if (in_.size() != 1 && !source().is_image())
      throw SpecError("", "needs [C, H, W] or [C] but reads " + described_input());
    const std::int64_t channels = in_[0];
    // A replica whose share of a global batch is too small fails when it runs, as in PyTorch.
    if (std::max(graph_.batch, graph_.global_batch) * count_elements(in_) == channels) {
      throw SpecError("",
                      fmt::format("needs more than one value for each channel but reads {} with "
                                  "a batch of 1",
                                  described_input()));
    }
    normalise(channels, channels);
    node_.buffers = {{node_.name + ".running_mean", {channels}, {0, 0.25}},
                     {node_.name + ".running_var", {channels}, {1, 0.5}}};
  }

  void layer_norm() {
    const std::int64_t features = source().features();
    normalise(features, graph_.elements(source()) / features);
  }

  void embedding(const pb::Layer::Embedding& spec) {
    if (source().kind != LayerKind::input || in_.size() != 1)
      throw SpecError("",
                      "needs the model's input, as [T] token ids, but reads " + described_input());
    node_.shape = {in_[0], dimension("out", spec.out())};
    const Dims table = {dimension("count", spec.count()), node_.shape[1]};
    count_elements(table);
    node_.parameters = {{node_.name + ".weight", table, {0, std::sqrt(3.0)}}};
    node_.backward_reads_input = true;
  }

  // With PyTorch's names, order and initial values.
  void lstm(const pb::Layer::Lstm& spec) {
    constexpr std::int64_t kMostLayers = 64;
    if (in_.size() != 2) throw SpecError("", "needs [T, F] but reads " + described_input());
    const Recurrence size{
        dimension("hidden", spec.hidden(), 1, kMaxDimension / 4),
        spec.has_layers() ? dimension("layers", spec.layers(), 1, kMostLayers) : 1,
        spec.bidirectional() ? 2 : 1};
    node_.recurrence = size;
    node_.shape = {in_[0], size.directions * size.hidden};
    const Uniform initial{0, 1 / std::sqrt(static_cast<double>(size.hidden))};
    for (std::int64_t cell = 0; cell < size.layers * size.directions; ++cell) {
      const auto declare = [&](const char* what, const Dims& dims) {
        node_.parameters.push_back(
            {fmt::format("{}.{}_l{}{}", node_.name, what, cell / size.directions,
                         cell % size.directions == 0 ? "" : "_reverse"),
             dims, initial, true});
        const auto elements = static_cast<double>(count_elements(dims));
        if (dims.size() == 2) node_.forward_flops += 2 * elements * static_cast<double>(in_[0]);
      };
      declare("weight_ih", {4 * size.hidden, cell < size.directions ? in_[1] : node_.shape[1]});
      declare("weight_hh", {4 * size.hidden, size.hidden});
      declare("bias_ih", {4 * size.hidden});
      declare("bias_hh", {4 * size.hidden});
    }
    count_elements({graph_.batch, in_[0], 4 * size.hidden});
    node_.backward_reads_input = node_.backward_reads_output = true;
  }

  // The queries, the keys and the values lie side by side, each head after head.
  void attention(const pb::Layer::Attention& spec) {
    if (in_.size() != 2 || in_[1] % 3 != 0)
      throw SpecError("", "needs [T, 3F] but reads " + described_input());
    node_.shape = {in_[0], in_[1] / 3};
    node_.heads = dimension("heads", spec.heads());
    if (node_.shape[1] % node_.heads != 0)
      throw SpecError("heads", fmt::format("must divide the {} features", node_.shape[1]));
    node_.causal = spec.causal();
    count_elements({in_[0], in_[0]});
    node_.saved = {{node_.name + ".log_sum", count_elements({graph_.batch, node_.heads, in_[0]}),
                    graph_.master_type}};
    node_.forward_flops = (node_.causal ? 2 : 4) * static_cast<double>(in_[0]) *
                          static_cast<double>(count_elements(node_.shape));
    node_.backward_reads_input = node_.backward_reads_output = true;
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

  void smooth_activation() {
    node_.shape = in_;
    node_.backward_reads_input = true;
  }

  void dropout(const pb::Layer::Dropout& spec) {
    node_.probability = spec.has_p() ? spec.p() : 0.5;
    if (std::isnan(node_.probability) || node_.probability < 0 || node_.probability >= 1)
      throw SpecError("p", "needs a value from 0 up to, but not including, 1");
    node_.shape = in_;
    node_.saved = {{node_.name + ".mask", graph_.elements(node_), graph_.activation_type}};
  }

  void add() {
    node_.shape = in_;
    need_all("equal shapes", [&](const Dims& shape) { return shape == in_; });
  }

  void mul() {
    if (node_.inputs.size() > kMaxFactors)
      throw SpecError("", fmt::format("reads at most {} layers", kMaxFactors));
    for (const int input : node_.inputs) {
      const Dims& shape = graph_.nodes[input].shape;
      if (node_.shape.empty() || count_elements(shape) > count_elements(node_.shape))
        node_.shape = shape;
    }
    need_all("equal shapes, or [C, 1, 1] beside [C, H, W],", [&](const Dims& shape) {
      return shape == node_.shape || (source().is_image() && shape == Dims{node_.shape[0], 1, 1});
    });
    node_.backward_reads_input = true;
  }

  void concat() {
    const std::size_t axis = source().feature_axis();
    node_.shape = in_;
    node_.shape[axis] = 0;
    need_all("shapes that differ only in their channels or features", [&](Dims shape) {
      if (shape.size() != in_.size()) return false;
      node_.shape[axis] = dimension("", node_.shape[axis] + std::exchange(shape[axis], in_[axis]));
      return shape == in_;
    });
  }

  void curve(Curve::Kind kind, double slope = 1, double offset = 0) {
    constexpr double kLargest = 1e30;
    if (std::isnan(slope + offset) || std::max(std::abs(slope), std::abs(offset)) > kLargest)
      throw SpecError("", "needs numbers from -1e30 to 1e30");
    node_.curve = {kind, slope, offset};
    smooth_activation();
  }

 private:
  const Node& source() const { return graph_.source(node_); }

  std::string described_input() const {
    return fmt::format("{} from {}", format_dims(in_), quote(source().name));
  }

  template <class Fits>
  void need_all(const char* what, Fits fits) const {
    for (const int input : node_.inputs) {
      const Node& other = graph_.nodes[input];
      if (!fits(other.shape)) {
        throw SpecError("",
                        fmt::format("needs {} but reads {} and {} from {}", what, described_input(),
                                    format_dims(other.shape), quote(other.name)));
      }
      if (other.layout != source().layout) {
        throw SpecError("", fmt::format("{} and {} differ in their layout; a reshape can change it",
                                        quote(source().name), quote(other.name)));
      }
    }
  }

  void normalise(std::int64_t features, std::int64_t statistics) {
    node_.shape = in_;
    node_.parameters = {{node_.name + ".weight", {features}, {1, 0.5}},
                        {node_.name + ".bias", {features}, {0, 0.25}}};
    node_.saved = {{node_.name + ".mean", statistics, graph_.master_type},
                   {node_.name + ".inverse_deviation", statistics, graph_.master_type}};
    node_.backward_reads_input = true;
  }

  void need_image() const {
    if (source().is_image()) return;
    throw SpecError("", fmt::format("needs [C, H, W] but reads {}{}", described_input(),
                                    in_.size() == 3 ? ", whose layout is plain" : ""));
  }

  void slide(std::int64_t channels, const Window& window) {
    const std::int64_t height = in_[1] + 2 * window.padding.height - window.span().height;
    const std::int64_t width = in_[2] + 2 * window.padding.width - window.span().width;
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
    const double gain = rectifies(source()) ? 2 : 1;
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
  const auto curve = [&](auto... options) {
    rules.curve(options...);
    return LayerKind::curve;
  };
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
    case pb::Layer::kSigmoid: rules.activation(); return LayerKind::sigmoid;
    case pb::Layer::kGelu: rules.smooth_activation(); return LayerKind::gelu;
    case pb::Layer::kMish: rules.smooth_activation(); return LayerKind::mish;
    case pb::Layer::kSoftmax: rules.activation(); return LayerKind::softmax;
    case pb::Layer::kLayerNorm: rules.layer_norm(); return LayerKind::layer_norm;
    case pb::Layer::kDropout: rules.dropout(layer.dropout()); return LayerKind::dropout;
    case pb::Layer::kMul: rules.mul(); return LayerKind::mul;
    case pb::Layer::kConcat: rules.concat(); return LayerKind::concat;
    case pb::Layer::kEmbedding: rules.embedding(layer.embedding()); return LayerKind::embedding;
    case pb::Layer::kLstm: rules.lstm(layer.lstm()); return LayerKind::lstm;
    case pb::Layer::kDotProductAttention:
      rules.attention(layer.dot_product_attention());
      return LayerKind::attention;
    case pb::Layer::kLogSoftmax: rules.activation(); return LayerKind::log_softmax;
    case pb::Layer::kScale:
      return curve(Curve::Kind::scale, layer.scale().has_by() ? layer.scale().by() : 1,
                   layer.scale().plus());
    case pb::Layer::kLeakyRelu:
      return curve(Curve::Kind::leaky_relu,
                   layer.leaky_relu().has_slope() ? layer.leaky_relu().slope() : 0.01);
    case pb::Layer::kRelu6: return curve(Curve::Kind::relu6);
    case pb::Layer::kElu: return curve(Curve::Kind::elu);
    case pb::Layer::kSilu: return curve(Curve::Kind::silu);
    case pb::Layer::kHardsigmoid: return curve(Curve::Kind::hardsigmoid);
    case pb::Layer::kHardswish: return curve(Curve::Kind::hardswish);
    default: throw std::logic_error("not a plain layer");
  }
}

Layout usual_layout(const Dims& shape, const Graph& graph) {
  return shape.size() != 3 ? Layout::plain : graph.channels_last ? Layout::nhwc : Layout::nchw;
}

// The layers that make a tensor anew choose its layout. The others keep that of what they read.
Layout choose_layout(const pb::Layer& layer, const Node& node, const Graph& graph) {
  using enum LayerKind;
  const bool chooses =
      node.kind == input || node.kind == parameter || node.kind == move || node.kind == opaque;
  if (!layer.has_layout())
    return chooses ? usual_layout(node.shape, graph) : graph.source(node).layout;
  if (!chooses)
    throw SpecError("layout", node.kind_name + " keeps that of its input; put a reshape before it");
  if (node.shape.size() != 3)
    throw SpecError("layout", "is for three dimensions, not for " + format_dims(node.shape));
  return layer.layout() == pb::Layer::PLAIN ? Layout::plain : Layout::nchw;
}

void count_inputs(const pb::Layer& layer, const Node& node) {
  const std::size_t count = node.inputs.size();
  if (!reads_layers(layer)) {
    if (count > 0) throw SpecError("from", node.kind_name + " reads no layer");
  } else if (layer.has_add() || layer.has_mul() || layer.has_concat()) {
    if (count < 2)
      throw SpecError("from", node.kind_name + " needs two or more layers, as in from: [a, b]");
  } else if (count > 1 && !layer.has_opaque()) {
    throw SpecError("from", node.kind_name + " reads exactly one layer");
  }
}

}  // namespace

std::int64_t dimension(const std::string& field, std::int64_t value, std::int64_t least,
                       std::int64_t most) {
  if (value < least || value > most) {
    throw SpecError(field, fmt::format("needs a value from {} to {}", least, most));
  }
  return value;
}

std::string kind_name(const pb::Layer& layer) {
  const auto* field = pb::Layer::descriptor()->FindFieldByNumber(layer.kind_case());
  if (field == nullptr) throw SpecError("", "needs a kind of layer, such as conv2d or relu");
  return std::string(field->name());
}

Node input_node(const Dims& shape, const Graph& graph) {
  if (shape.empty() || shape.size() > 3) {
    throw SpecError("", "needs the shape of one sample: [C, H, W], [T, F] or [F]");
  }
  for (const std::int64_t size : shape) dimension("", size);
  return {.name = "input",
          .kind = LayerKind::input,
          .kind_name = "input",
          .shape = shape,
          .layout = usual_layout(shape, graph)};
}

Node layer_node(const pb::Layer& layer, const std::vector<int>& inputs, const Graph& graph) {
  Node node{.name = layer.name(), .kind_name = kind_name(layer), .inputs = inputs};
  count_inputs(layer, node);
  try {
    const std::optional<LayerKind> moved = apply_move_rule(layer, graph, node);
    node.kind = moved ? *moved : apply_rule(layer, Rules(node, graph));
  } catch (const SpecError& error) {
    throw SpecError(node.kind_name + (error.field().empty() ? "" : "." + error.field()),
                    error.what());
  }
  node.layout = choose_layout(layer, node, graph);
  borrow_parameters(layer, graph, node);
  name_parameters(layer, node);
  return node;
}

Node loss_node(const Graph& graph) {
  const Node& last = graph.nodes.back();
  Saved target{"loss.target", graph.elements(last), graph.master_type};
  if (graph.cross_entropy) {
    const std::int64_t classes = last.features();
    if (classes < 2 || classes > kMaxDimension) {
      throw SpecError("",
                      fmt::format("cross_entropy needs from 2 to {} classes but reads {} from {}",
                                  kMaxDimension, format_dims(last.shape), quote(last.name)));
    }
    target = {target.name, target.elements / classes, DType::i32};
  }
  return {.name = "loss",
          .kind = LayerKind::loss,
          .kind_name = graph.cross_entropy ? "cross_entropy" : "mse",
          .inputs = {static_cast<int>(graph.nodes.size()) - 1},
          .shape = {graph.cross_entropy ? target.elements / graph.batch : 1},
          .saved = {target},
          .backward_reads_input = true};
}

}  // namespace shakedown
