// The shape rules of the layers that compute nothing: they bring a tensor in, move its elements, or
// stand in for what a workload cannot express.
#pragma once

#include <optional>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// Fills in a node whose name and inputs are set, if the layer is of such a kind. Throws SpecError.
std::optional<LayerKind> apply_move_rule(const pb::Layer& layer, const Graph& graph, Node& node);

}  // namespace shakedown
