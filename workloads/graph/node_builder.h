// From the message of a layer to a node.
// All of these throw SpecError, with a field relative to the layer.
#pragma once

#include <string>
#include <vector>

#include "proto/workload.pb.h"
#include "workloads/graph/layer_definition.h"

namespace shakedown {

// "conv2d", "relu", ...
std::string kind_name(const pb::Layer& layer);

inline const LayerDefinition& definition_of(const pb::Layer& layer) {
  return find_layer(kind_name(layer));
}

// `value`, if it is within those bounds.
std::int64_t dimension(const std::string& field, std::int64_t value, std::int64_t least = 1,
                       std::int64_t most = kMaxDimension);

using Sizes = google::protobuf::RepeatedField<std::uint32_t>;

Dims read_dims(const std::string& field, const Sizes& sizes);
void check_tensor_name(const std::string& field, const std::string& name);

// What a definition fills a node in with. The node's name and inputs are set.
struct NodeBuilder {
  const pb::Layer& layer;
  const Graph& graph;
  Node& node;

  const Node& source() const { return graph.source(node); }
  const Dims& in() const { return source().shape; }
  // "[8, 4] from 'conv1'".
  std::string described_input() const;
  const Node& input(std::size_t k) const { return graph.nodes[node.inputs[k]]; }
  void need_image() const;
  // Of every input.
  void need_features_last() const;
  void need_inputs(std::size_t least, std::size_t most, const std::string& example) const;

  // Declares the weight of a matrix product, and perhaps a bias. The shape must be set.
  void add_weights(const Dims& dims, bool bias);
  // Declares the shape, the parameters and the saved statistics of a batch norm or a layer norm.
  void add_normalisation(std::int64_t features, std::int64_t statistics);
};

// The model's first input.
Node input_node(const Dims& shape, const Graph& graph);

// `layer` is not a block, and `inputs` are nodes of `graph`.
Node layer_node(const pb::Layer& layer, const std::vector<int>& inputs, const Graph& graph);

// Of the graph's last node against generated targets: the mean squared error of each sample, or the
// cross entropy at each of its positions.
Node loss_node(const Graph& graph);

}  // namespace shakedown
