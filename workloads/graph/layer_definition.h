// All that is known of a kind of layer, but for its kernel. See layers/definitions.
#pragma once

#include <string>
#include <vector>

#include "workloads/graph/graph.h"

namespace shakedown {

struct Estimate;
struct LayerView;
struct NodeBuilder;

// The fp64 reference: one element of a result. A result without a formula is not checked.
using Formula = Estimate (*)(const LayerView&, std::int64_t element);

struct Formulas {
  Formula output = nullptr;
  Formula input_gradient = nullptr;
  std::vector<Formula> parameter_gradients;  // The last one serves all further parameters too.
  std::vector<Formula> saved;
};

// One layer in repro.py's forward(). The strings are Python expressions.
struct PytorchCall {
  const Node& node;
  std::string module;
  std::vector<std::string> inputs;
  std::string x;  // The first input.
};

struct PytorchForm {
  std::string (*call)(const PytorchCall&) = nullptr;
  std::string (*module)(const Graph&, const Node&) = nullptr;  // For a layer that holds tensors.
  std::string_view helper;             // The source of a class or function that PyTorch lacks.
  std::string_view weight = "weight";  // What the module calls its first parameter.
  std::string_view fp8_helper;         // In the place of `helper`, for a node in fp8.
};

enum class Inputs { none, one, one_or_more, two_or_more };

struct LayerDefinition {
  std::string_view name;                  // Its field in pb::Layer, or else a loss.
  void (*build)(NodeBuilder&) = nullptr;  // Reads the message; declares the shape and the tensors.
  Formulas reference;
  PytorchForm pytorch;

  Inputs inputs = Inputs::one;
  bool chooses_layout = false;      // Otherwise it keeps that of what it reads.
  bool rectifies = false;           // It halves the variance, so the next weights start larger.
  bool passes_gradient_on = false;  // Its inputs get the output's gradient as it is.
  bool shares_all_tensors = false;  // It can share them only with its like, and all together.
  bool is_routed = false;           // Its last input is a top_k, whose saved tensors it reads too.
  bool reads_back_results = false;  // Its kernels can digest what they have just stored.
  bool cudnn_counts_in_32_bits = false;
  int width_field = 0;  // The number of the field of its message that the shrinker may lower.
  // How many kernels of a pass wait for each other, beside the one that every layer has.
  std::int64_t (*serial_steps)(const Node&) = nullptr;
  ReferenceScope (*scope)(const Graph&, const Node&) = nullptr;  // If not always everything.
};

using LayerDefinitions = std::vector<LayerDefinition>;

// Each file NAME_layer.cc of layers/definitions defines NAME_layer(), which returns some of these.
const LayerDefinitions& all_layers();

// Throws std::logic_error if there is none.
const LayerDefinition& find_layer(std::string_view name);

}  // namespace shakedown
