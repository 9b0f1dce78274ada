#include "workloads/graph/node_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"

namespace shakedown {
namespace {

Layout usual_layout(const Dims& shape, const Graph& graph) {
  return shape.size() != 3 ? Layout::plain : graph.channels_last ? Layout::nhwc : Layout::nchw;
}

Layout choose_layout(const pb::Layer& layer, const Node& node, const Graph& graph) {
  const bool chooses = node.definition->chooses_layout;
  if (!layer.has_layout())
    return chooses ? usual_layout(node.shape, graph) : graph.source(node).layout;
  if (!chooses)
    throw SpecError("layout", node.kind_name + " keeps that of its input; put a reshape before it");
  if (node.shape.size() != 3)
    throw SpecError("layout", "is for three dimensions, not for " + format_dims(node.shape));
  return layer.layout() == pb::Layer::PLAIN ? Layout::plain : Layout::nchw;
}

void count_inputs(const Node& node) {
  const std::size_t count = node.inputs.size();
  const Inputs wanted = node.definition->inputs;
  if (wanted == Inputs::none && count > 0)
    throw SpecError("from", node.kind_name + " reads no layer");
  if (wanted == Inputs::two_or_more && count < 2)
    throw SpecError("from", node.kind_name + " needs two or more layers, as in from: [a, b]");
  if (wanted == Inputs::one && count > 1)
    throw SpecError("from", node.kind_name + " reads exactly one layer");
}

void borrow(std::vector<Parameter>& tensors, const std::vector<Parameter>& lent, int lender) {
  for (std::size_t i = 0; i < std::min(tensors.size(), lent.size()); ++i) {
    if (tensors[i].dims != lent[i].dims) {
      throw SpecError("weights", fmt::format("needs {} but {} is {}", format_dims(tensors[i].dims),
                                             quote(lent[i].name), format_dims(lent[i].dims)));
    }
    tensors[i].name = lent[i].name;
    tensors[i].lender = lent[i].is_own() ? lender : lent[i].lender;
  }
}

// For `weights`: the node takes the other layer's parameters and running statistics in their order,
// as far as both have them. So a linear layer that is tied to an embedding keeps its own bias.
void borrow_parameters(const pb::Layer& layer, const Graph& graph, Node& node) {
  if (layer.weights().empty()) return;
  if (node.parameters.empty()) throw SpecError("weights", node.kind_name + " has none");
  const auto lender = std::ranges::find(graph.nodes, layer.weights(), &Node::name);
  if (lender == graph.nodes.end() || lender->parameters.empty()) {
    std::vector<std::string> names;
    for (const Node& earlier : graph.nodes) {
      if (!earlier.parameters.empty()) names.push_back(earlier.name);
    }
    throw SpecError("weights", unknown_name("earlier layer with weights", layer.weights(), names));
  }
  if ((node.definition->shares_all_tensors || lender->definition->shares_all_tensors) &&
      (node.definition != lender->definition ||
       node.parameters.size() != lender->parameters.size() ||
       node.buffers.size() != lender->buffers.size())) {
    throw SpecError("weights", fmt::format("this {} shares all its tensors with the {} {}, or none",
                                           node.kind_name, lender->kind_name, quote(lender->name)));
  }
  const auto index = static_cast<int>(lender - graph.nodes.begin());
  borrow(node.parameters, lender->parameters, index);
  borrow(node.buffers, lender->buffers, index);
}

// For `parameter_names`, which are those of its own parameters and then of its running statistics.
void name_parameters(const pb::Layer& layer, Node& node) {
  if (layer.parameter_names().empty()) return;
  std::vector<Parameter*> own;
  for (auto* tensors : {&node.parameters, &node.buffers}) {
    for (Parameter& tensor : *tensors) {
      if (tensor.is_own()) own.push_back(&tensor);
    }
  }
  if (std::ssize(own) != layer.parameter_names_size()) {
    throw SpecError("parameter_names",
                    fmt::format("the layer has {} of its own", counted(std::ssize(own), "tensor")));
  }
  for (int i = 0; i < layer.parameter_names_size(); ++i) {
    check_tensor_name(fmt::format("parameter_names[{}]", i), layer.parameter_names(i));
    own[i]->name = layer.parameter_names(i);
  }
}

}  // namespace

void check_tensor_name(const std::string& field, const std::string& name) {
  if (name.empty() || name.size() > kLongestName)
    throw SpecError(field, fmt::format("needs from 1 to {} bytes", kLongestName));
}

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

Dims read_dims(const std::string& field, const Sizes& sizes) {
  if (sizes.empty() || std::size_t(sizes.size()) > kMaxAxes)
    throw SpecError(field, fmt::format("needs from 1 to {} sizes", kMaxAxes));
  Dims dims = mapped(sizes, [&](std::uint32_t size) { return dimension(field, size); });
  count_elements(dims);
  return dims;
}

std::string NodeBuilder::described_input() const {
  return fmt::format("{} from {}", format_dims(in()), quote(source().name));
}

void NodeBuilder::need_image() const {
  if (source().is_image()) return;
  throw SpecError("", fmt::format("needs [C, H, W] but reads {}{}", described_input(),
                                  in().size() == 3 ? ", whose layout is plain" : ""));
}

void NodeBuilder::need_features_last() const {
  for (std::size_t k = 0; k < node.inputs.size(); ++k) {
    if (!input(k).is_image()) continue;
    throw SpecError("", fmt::format("needs [F] or [T, F] but reads {} from {}",
                                    format_dims(input(k).shape), quote(input(k).name)));
  }
}

void NodeBuilder::need_inputs(std::size_t least, std::size_t most,
                              const std::string& example) const {
  if (node.inputs.size() >= least && node.inputs.size() <= most) return;
  throw SpecError("", fmt::format("reads {} but needs from: {}",
                                  counted(std::ssize(node.inputs), "layer"), example));
}

// Weights keep the variance of activations steady, so that deep models neither fade nor explode.
void NodeBuilder::add_weights(const Dims& dims, bool bias) {
  const std::int64_t fan_in = count_elements(dims) / dims[0];
  const double gain = source().definition->rectifies ? 2 : 1;
  const double spread = std::sqrt(3 * gain / static_cast<double>(fan_in));
  node.parameters.push_back({node.name + ".weight", dims, {0, spread}, true});
  if (bias) node.parameters.push_back({node.name + ".bias", {dims[0]}, {0, 0.1}, true});
  node.adds_bias = bias;
  node.forward_flops =
      2 * static_cast<double>(fan_in) * static_cast<double>(count_elements(node.shape));
  node.backward_reads_input = true;
}

void NodeBuilder::add_normalisation(std::int64_t features, std::int64_t statistics) {
  node.shape = in();
  node.parameters = {{node.name + ".weight", {features}, {1, 0.5}},
                     {node.name + ".bias", {features}, {0, 0.25}}};
  node.saved = {{node.name + ".mean", statistics, graph.master_type},
                {node.name + ".inverse_deviation", statistics, graph.master_type}};
  node.backward_reads_input = true;
}

Node input_node(const Dims& shape, const Graph& graph) {
  if (shape.empty() || shape.size() > 3) {
    throw SpecError("", "needs the shape of one sample: [C, H, W], [T, F] or [F]");
  }
  for (const std::int64_t size : shape) dimension("", size);
  return {.name = "input",
          .definition = &find_layer("input"),
          .kind_name = "input",
          .shape = shape,
          .layout = usual_layout(shape, graph)};
}

Node layer_node(const pb::Layer& layer, const std::vector<int>& inputs, const Graph& graph) {
  Node node{.name = layer.name(),
            .definition = &definition_of(layer),
            .kind_name = kind_name(layer),
            .inputs = inputs};
  count_inputs(node);
  try {
    NodeBuilder builder{layer, graph, node};
    node.definition->build(builder);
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
  const char* kind = graph.cross_entropy ? "cross_entropy" : "mse";
  Node node{.name = "loss",
            .definition = &find_layer(kind),
            .kind_name = kind,
            .inputs = {static_cast<int>(graph.nodes.size()) - 1},
            .backward_reads_input = true};
  NodeBuilder builder{pb::Layer::default_instance(), graph, node};
  node.definition->build(builder);
  return node;
}

}  // namespace shakedown
