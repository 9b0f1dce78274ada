#pragma once

#include <string>
#include <vector>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// The plain layers of a block, as they are added.
struct Expansion {
  std::string prefix;
  std::vector<pb::Layer> layers;

  std::string last() const { return layers.back().name(); }

  pb::Layer& layer(const std::string& name) {
    layers.emplace_back().set_name(prefix + name);
    return layers.back();
  }

  void add(const std::string& name, const std::string& first, const std::string& second) {
    layer(name).mutable_add();
    layers.back().add_from(first);
    layers.back().add_from(second);
  }
};

// See expand().
std::vector<pb::Layer> expand_resnet(const pb::Layer& block);
std::vector<pb::Layer> expand_transformer_block(const pb::Layer& block, const Node& source);

}  // namespace shakedown
