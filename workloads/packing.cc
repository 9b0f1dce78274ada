#include "workloads/packing.h"

#include <fmt/format.h>

#include "workloads/text.h"

namespace shakedown {
namespace {

constexpr std::int64_t kBatchNormAlignment = 16;

std::int64_t bytes_of(const Graph& graph, const Parameter& tensor) {
  return count_elements(tensor.dims) * size_of(graph.master_type);
}

void pack_list(const Graph& graph, std::vector<Parameter> Node::*list, Packing& packing) {
  bool open = false;
  for (const int node : graph.declaration_order) {
    for (const Parameter& tensor : graph.nodes[node].*list) {
      if (!open) packing.buffer_bytes.push_back(0);
      std::int64_t& size = packing.buffer_bytes.back();
      packing.places[tensor.name] = {static_cast<int>(packing.buffer_bytes.size()) - 1, size};
      size += bytes_of(graph, tensor);
      open = size < kFlatBufferBytes;
    }
  }
}

// The layer that holds the last aligned tensor declared before `name`.
const Node& start_of_shift(const Graph& graph, const Packing& packing, const std::string& name) {
  int start = 0;
  for (const int node : graph.declaration_order) {
    for (const Parameter& tensor : graph.nodes[node].parameters) {
      if (tensor.name == name) return graph.nodes[start];
      if (packing.places.at(tensor.name).offset % kBatchNormAlignment == 0) start = node;
    }
  }
  return graph.nodes[start];
}

}  // namespace

Packing pack(const Graph& graph) {
  Packing packing;
  pack_list(graph, &Node::parameters, packing);
  pack_list(graph, &Node::buffers, packing);
  return packing;
}

std::optional<Misalignment> find_misalignment(const Graph& graph) {
  if (!graph.data_parallel || !graph.channels_last || !graph.cudnn_runs_batch_norm()) {
    return std::nullopt;
  }
  const Packing packing = pack(graph);
  Misalignment found;
  for (const Node& node : graph.nodes) {
    if (node.kind != LayerKind::batch_norm || node.shape.size() != 3) continue;
    for (const Parameter& tensor : node.parameters) {
      const std::int64_t remainder = packing.places.at(tensor.name).offset % kBatchNormAlignment;
      if (remainder == 0 || found.tensors++ > 0) continue;
      found.layer = node.name;
      found.tensor = tensor.name;
      found.remainder = remainder;
    }
  }
  if (found.tensors == 0) return std::nullopt;
  const Node& start = start_of_shift(graph, packing, found.tensor);
  found.shifted_by = start.name;
  found.shifted_by_bytes = start.parameter_elements() * size_of(graph.master_type);
  return found;
}

std::string describe(const Misalignment& misalignment) {
  return fmt::format(
      "DataParallel packs parameters without padding, and {} ({}) leaves {} {} bytes off a "
      "{}-byte boundary on every replica but the first ({} in all).",
      misalignment.shifted_by, counted(misalignment.shifted_by_bytes, "byte"), misalignment.tensor,
      misalignment.remainder, kBatchNormAlignment,
      counted(misalignment.tensors, "unaligned batch norm tensor"));
}

std::string advise(const Misalignment& misalignment) {
  const bool own_fault = misalignment.shifted_by == misalignment.layer;
  return own_fault ? fmt::format("Try a multiple of 4 channels in {}, or the NCHW layout.",
                                 misalignment.layer)
                   : fmt::format(
                         "Try declaring {} after the batch norms (train.parameter_order), or the "
                         "NCHW layout.",
                         misalignment.shifted_by);
}

}  // namespace shakedown
