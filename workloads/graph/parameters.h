// Whose parameters a layer uses, and what they are called.
// All of these throw SpecError, with a field relative to the layer.
#pragma once

#include <string>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// For `weights`: the node takes the other layer's parameters and running statistics in their order,
// as far as both have them. So a linear layer that is tied to an embedding keeps its own bias.
void borrow_parameters(const pb::Layer& layer, const Graph& graph, Node& node);

// For `parameter_names`, which are those of its own parameters and then of its running statistics.
void name_parameters(const pb::Layer& layer, Node& node);

void check_tensor_name(const std::string& field, const std::string& name);

}  // namespace shakedown
