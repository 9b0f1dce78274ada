#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// From the fields of `train:` in flow style, and assignments as for --set. Throws InputError.
pb::Train train_of(const std::string& fields, const std::vector<std::string>& assignments = {});

// From the library.
pb::Train library_train(const std::string& name, const std::vector<std::string>& assignments = {});

struct LayerCase {
  std::string name;
  std::string fields;
};

inline std::ostream& operator<<(std::ostream& out, const LayerCase& layer) {
  return out << layer.name;
}

// Small models that between them have every kind of layer, with and without vector widths, an
// input gradient, a bias, strides and padding.
std::vector<LayerCase> layer_cases();

// In fp8: with rows that need padding, a bias, a layer that stays in bf16, and many patches.
std::vector<LayerCase> fp8_cases();

}  // namespace shakedown
