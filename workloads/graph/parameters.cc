#include "workloads/graph/parameters.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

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

}  // namespace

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
  const auto has_state = [](const Node& one) {
    return one.kind == LayerKind::batch_norm || one.kind == LayerKind::lstm ||
           one.kind == LayerKind::opaque || one.kind == LayerKind::unused;
  };
  if ((has_state(node) || has_state(*lender)) &&
      (node.kind != lender->kind || node.parameters.size() != lender->parameters.size() ||
       node.buffers.size() != lender->buffers.size())) {
    throw SpecError("weights", fmt::format("this {} shares all its tensors with the {} {}, or none",
                                           node.kind_name, lender->kind_name, quote(lender->name)));
  }
  const auto index = static_cast<int>(lender - graph.nodes.begin());
  borrow(node.parameters, lender->parameters, index);
  borrow(node.buffers, lender->buffers, index);
}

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

void check_tensor_name(const std::string& field, const std::string& name) {
  if (name.empty() || name.size() > kLongestName)
    throw SpecError(field, fmt::format("needs from 1 to {} bytes", kLongestName));
}

}  // namespace shakedown
