// All that a file of definitions needs.
#pragma once

#include <fmt/format.h>

#include "base/errors.h"
#include "base/text.h"
#include "layers/definitions/formulas.h"
#include "workloads/graph/node_builder.h"

namespace shakedown {

// The shape rules of layers that keep the shape, by what their backward pass needs.
inline void keep_shape_and_input(NodeBuilder& b) {
  b.node.shape = b.in();
  b.node.backward_reads_input = true;
}
inline void keep_shape_and_output(NodeBuilder& b) {
  b.node.shape = b.in();
  b.node.backward_reads_output = true;
}

inline double probability(const std::string& field, double value) {
  if (value >= 0 && value < 1) return value;
  throw SpecError(field, "needs a value from 0 up to, but not including, 1");
}

inline double positive(const std::string& field, double value) {
  if (value >= 1e-30 && value <= 1e30) return value;
  throw SpecError(field, "needs a value from 1e-30 to 1e30");
}

inline std::string call_module(const PytorchCall& c) {
  return fmt::format("{}({})", c.module, c.x);
}
// For a layer that has its name from torch.nn.functional.
inline std::string call_functional(const PytorchCall& c) {
  return fmt::format("F.{}({})", c.node.kind_name, c.x);
}

}  // namespace shakedown
