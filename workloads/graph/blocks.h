// The layers of a spec that stand for several plain ones.
#pragma once

#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

inline bool is_block(const pb::Layer& layer) {
  return layer.has_resnet() || layer.has_attention() || layer.has_transformer();
}

// The plain layers of a named layer that reads `source`: itself, unless it is a block. Throws
// SpecError.
std::vector<pb::Layer> expand(const pb::Layer& layer, const Node& source);

}  // namespace shakedown
