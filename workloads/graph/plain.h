// A spec as single layers, for the code that rearranges models.
#pragma once

#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// The same model with its blocks expanded, and with every name, every `from` and the whole
// parameter order written out. Layer i is node i + 1 of the graph.
pb::Train spell_out(const pb::Train& train);

// The same model without the `from` and the parameter order that go without saying.
pb::Train tidy_up(pb::Train train);

// The declarations that have parameters, in their order and as the spec names them: an entry of
// parameter_order, a block, or a layer.
std::vector<std::string> declarations(const pb::Train& train);

// Whether a declaration stands for that layer: as with PyTorch's modules, for its own name and for
// those that are NAME.something.
inline bool declares(const std::string& declaration, const std::string& layer) {
  return layer.starts_with(declaration) &&
         (layer.size() == declaration.size() || layer[declaration.size()] == '.');
}

// The layers of a spec that stand for several plain ones.
inline bool is_block(const pb::Layer& layer) {
  return layer.has_resnet() || layer.has_attention() || layer.has_transformer() ||
         layer.has_swiglu() || layer.has_experts() || layer.has_llama();
}

// The plain layers of a named layer that reads `source`: itself, unless it is a block. Throws
// SpecError.
std::vector<pb::Layer> expand(const pb::Layer& layer, const Node& source);

}  // namespace shakedown
