#include "workloads/graph/moves.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "workloads/graph/layers.h"
#include "workloads/graph/parameters.h"

namespace shakedown {
namespace {

using Sizes = google::protobuf::RepeatedField<std::uint32_t>;
using Tensors = google::protobuf::RepeatedPtrField<pb::Layer::Tensor>;

Dims read_dims(const std::string& field, const Sizes& sizes) {
  if (sizes.empty() || std::size_t(sizes.size()) > kMaxAxes)
    throw SpecError(field, fmt::format("needs from 1 to {} sizes", kMaxAxes));
  Dims dims;
  for (const std::uint32_t size : sizes) dims.push_back(dimension(field, size));
  count_elements(dims);
  return dims;
}

std::vector<Parameter> read_tensors(const std::string& list, const Tensors& tensors) {
  std::vector<Parameter> read;
  for (const pb::Layer::Tensor& tensor : tensors) {
    const std::string field = fmt::format("{}[{}]", list, read.size());
    check_tensor_name(field + ".name", tensor.name());
    read.push_back({tensor.name(), read_dims(field + ".shape", tensor.shape()), {0, 0.25}});
  }
  return read;
}

// Each public method is one kind's rule.
class MoveRules {
 public:
  MoveRules(Node& node, const Graph& graph) : node_(node), source_(graph.source(node)) {}

  LayerKind flatten() { return keep_order({count_elements(source_.shape)}); }

  LayerKind reshape(const pb::Layer::Shape& spec) {
    const Dims shape = read_dims("shape", spec.shape());
    if (count_elements(shape) != count_elements(source_.shape))
      throw misfit("shape", "needs as many elements as");
    return keep_order(shape);
  }

  LayerKind permute(const pb::Layer::Permute& spec) {
    if (!std::ranges::is_permutation(spec.order(), in_order()))
      throw misfit("order", "needs to list once, from 0, each axis of");
    take_all();
    return arrange({spec.order().begin(), spec.order().end()});
  }

  LayerKind slice(const pb::Layer::Slice& spec) {
    take_all();
    Axis& axis = node_.axes[dimension("axis", spec.axis(), 0, std::ssize(node_.axes) - 1)];
    axis.start = dimension("start", spec.start(), 0, axis.size - 1);
    axis.length = axis.size - axis.start;
    if (spec.has_length()) axis.length = dimension("length", spec.length(), 1, axis.length);
    return arrange(in_order());
  }

  LayerKind expand(const pb::Layer::Shape& spec) {
    const Dims shape = read_dims("shape", spec.shape());
    if (!std::ranges::equal(source_.shape, shape,
                            [](auto in, auto out) { return in == 1 || in == out; }))
      throw misfit("shape", "may differ only where there is a 1 in");
    take_all();
    for (std::size_t i = 0; i < shape.size(); ++i) node_.axes[i].length = shape[i];
    return arrange(in_order());
  }

  LayerKind opaque(const pb::Layer::Opaque& spec) {
    node_.shape = read_dims("shape", spec.shape());
    hold(spec);
    node_.backward_reads_output = true;
    return LayerKind::opaque;
  }

  LayerKind unused(const pb::Layer::Unused& spec) {
    keep_order(source_.shape);
    hold(spec);
    if (!node_.declares_tensors()) throw SpecError("", "needs parameters or buffers");
    return LayerKind::unused;
  }

 private:
  using Order = std::vector<std::uint32_t>;

  template <class Spec>
  void hold(const Spec& spec) {
    node_.parameters = read_tensors("parameters", spec.parameters());
    node_.buffers = read_tensors("buffers", spec.buffers());
  }

  LayerKind keep_order(const Dims& shape) {
    node_.shape = shape;
    node_.axes = {{.size = count_elements(shape), .length = count_elements(shape)}};
    return LayerKind::move;
  }

  Order in_order() const {
    Order order(source_.shape.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  void take_all() {
    for (const std::int64_t size : source_.shape)
      node_.axes.push_back({.size = size, .length = size});
  }

  // The output has the input's axes in that order.
  LayerKind arrange(const Order& order) {
    for (const std::uint32_t axis : order) node_.shape.push_back(node_.axes[axis].length);
    std::int64_t stride = count_elements(node_.shape);
    for (const std::uint32_t axis : order)
      node_.axes[axis].stride = stride /= node_.axes[axis].length;
    return LayerKind::move;
  }

  SpecError misfit(const char* field, const char* need) const {
    return {field,
            fmt::format("{} {} from {}", need, format_dims(source_.shape), quote(source_.name))};
  }

  Node& node_;
  const Node& source_;
};

}  // namespace

std::optional<LayerKind> apply_move_rule(const pb::Layer& layer, const Graph& graph, Node& node) {
  switch (layer.kind_case()) {
    case pb::Layer::kInput:
      node.shape = read_dims("shape", layer.input().shape());
      return LayerKind::input;
    case pb::Layer::kParameter:
      node.shape = read_dims("shape", layer.parameter().shape());
      node.axes = {{.size = count_elements(node.shape), .length = count_elements(node.shape)}};
      node.parameters = {{node.name, node.shape, {0, 1}, true}};
      return LayerKind::parameter;
    case pb::Layer::kFlatten: return MoveRules(node, graph).flatten();
    case pb::Layer::kReshape: return MoveRules(node, graph).reshape(layer.reshape());
    case pb::Layer::kPermute: return MoveRules(node, graph).permute(layer.permute());
    case pb::Layer::kSlice: return MoveRules(node, graph).slice(layer.slice());
    case pb::Layer::kExpand: return MoveRules(node, graph).expand(layer.expand());
    case pb::Layer::kOpaque: return MoveRules(node, graph).opaque(layer.opaque());
    case pb::Layer::kUnused: return MoveRules(node, graph).unused(layer.unused());
    default: return std::nullopt;
  }
}

}  // namespace shakedown
