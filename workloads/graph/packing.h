// Where PyTorch's DataParallel puts the parameters of every replica but the first.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "workloads/graph/graph.h"

namespace shakedown {

// A flat buffer closes after the tensor that takes it to this size.
inline constexpr std::int64_t kFlatBufferBytes = 10'485'760;

struct Packing {
  struct Place {
    int buffer = 0;
    std::int64_t offset = 0;  // In bytes.
  };

  std::vector<std::int64_t> buffer_bytes;
  std::map<std::string, Place> places;  // Of parameters and running statistics, by name.
};

// In declaration order and without padding; running statistics go in buffers of their own.
Packing pack(const Graph& graph);

inline constexpr std::int64_t kBatchNormAlignment = 16;

// Whether cuDNN faults if one of the layer's parameters or running statistics is off that boundary.
bool needs_alignment(const Graph& graph, const Node& node);

// Batch norm parameters and running statistics that packing leaves off the 16-byte boundary that
// cuDNN's NHWC kernels assume.
struct Misalignment {
  int tensors = 0;      // How many there are.
  bool faults = false;  // One is in a layer whose width and precision are known to fault.
  std::string layer;    // The first such layer to run, or else the first with an unaligned tensor.
  std::string tensor;
  std::int64_t remainder = 0;
  std::string shifted_by;  // The layer whose odd size starts the shift.
  std::int64_t shifted_by_bytes = 0;
};

// Nothing unless the graph is packed and hands such tensors to those kernels.
std::optional<Misalignment> find_misalignment(const Graph& graph);
// The same for one layer.
std::optional<Misalignment> find_misalignment(const Graph& graph, const std::string& layer);

// What is wrong, and what to try. Each is one sentence.
std::string describe(const Misalignment& misalignment);
std::string advise(const Misalignment& misalignment);

}  // namespace shakedown
