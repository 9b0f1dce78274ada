// The shape rule and the parameters of each kind of layer.
// All of these throw SpecError, with a field relative to the layer.
#pragma once

#include <string>
#include <vector>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// "conv2d", "relu", ...
std::string kind_name(const pb::Layer& layer);

inline bool reads_layers(const pb::Layer& layer) {
  return !layer.has_input() && !layer.has_parameter();
}

// `value`, if it is within those bounds.
std::int64_t dimension(const std::string& field, std::int64_t value, std::int64_t least = 1,
                       std::int64_t most = kMaxDimension);

// The model's first input.
Node input_node(const Dims& shape, const Graph& graph);

// `layer` is not a block, and `inputs` are nodes of `graph`.
Node layer_node(const pb::Layer& layer, const std::vector<int>& inputs, const Graph& graph);

// Of the graph's last node against generated targets: the mean squared error of each sample, or the
// cross entropy at each of its positions.
Node loss_node(const Graph& graph);

}  // namespace shakedown
