#include "workloads/graph/packing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"

namespace shakedown {
namespace {

using TensorList = std::vector<Parameter> Node::*;

constexpr std::array<TensorList, 2> kTensorLists = {&Node::parameters, &Node::buffers};

std::int64_t bytes_of(const Graph& graph, const Parameter& tensor) {
  return count_elements(tensor.dims) * size_of(graph.master_type);
}

void pack_list(const Graph& graph, TensorList list, Packing& packing) {
  bool open = false;
  for (const int node : graph.declaration_order) {
    for (const Parameter& tensor : graph.nodes[node].*list) {
      if (!tensor.is_own()) continue;
      if (!open) packing.buffer_bytes.push_back(0);
      std::int64_t& size = packing.buffer_bytes.back();
      packing.places[tensor.name] = {static_cast<int>(packing.buffer_bytes.size()) - 1, size};
      size += bytes_of(graph, tensor);
      open = size < kFlatBufferBytes;
    }
  }
}

// A batch norm's tensor, and the list that it is packed with.
struct Unaligned {
  const Node* node;
  TensorList list;
  const Parameter* tensor;
};

std::int64_t remainder_of(const Packing& packing, const Parameter& tensor) {
  return packing.places.at(tensor.name).offset % kBatchNormAlignment;
}

bool is_nhwc_batch_norm(const Graph& graph, const Node& node) {
  return node.is_batch_norm() && node.channels_last() && graph.cudnn_runs_batch_norm();
}

// In execution order.
std::vector<Unaligned> find_unaligned(const Graph& graph, const Packing& packing) {
  std::vector<Unaligned> found;
  for (const Node& node : graph.nodes) {
    if (!is_nhwc_batch_norm(graph, node)) continue;
    for (const TensorList list : kTensorLists) {
      for (const Parameter& tensor : node.*list) {
        if (remainder_of(packing, tensor) != 0) found.push_back({&node, list, &tensor});
      }
    }
  }
  return found;
}

// The layer that holds the last aligned tensor declared before this one.
const Node& start_of_shift(const Graph& graph, const Packing& packing, const Unaligned& shifted) {
  int start = 0;
  for (const int node : graph.declaration_order) {
    for (const Parameter& tensor : graph.nodes[node].*shifted.list) {
      if (!tensor.is_own()) continue;
      if (tensor.name == shifted.tensor->name) return graph.nodes[start];
      if (remainder_of(packing, tensor) == 0) start = node;
    }
  }
  return graph.nodes[start];
}

}  // namespace

Packing pack(const Graph& graph) {
  Packing packing;
  for (const TensorList list : kTensorLists) pack_list(graph, list, packing);
  return packing;
}

// Measured on cuDNN 9.14, which tolerates fp64 and every other number of channels.
bool needs_alignment(const Graph& graph, const Node& node) {
  return is_nhwc_batch_norm(graph, node) && graph.master_type == DType::f32 &&
         node.shape[0] % 4 == 0;
}

std::optional<Misalignment> find_misalignment(const Graph& graph) {
  if (!graph.data_parallel) return std::nullopt;
  const std::vector<Unaligned> unaligned = find_unaligned(graph, pack(graph));
  if (unaligned.empty()) return std::nullopt;
  const auto faulting = std::ranges::find_if(
      unaligned, [&](const Unaligned& one) { return needs_alignment(graph, *one.node); });
  return find_misalignment(graph,
                           (faulting == unaligned.end() ? unaligned[0] : *faulting).node->name);
}

std::optional<Misalignment> find_misalignment(const Graph& graph, const std::string& layer) {
  if (!graph.data_parallel) return std::nullopt;
  const Packing packing = pack(graph);
  const std::vector<Unaligned> unaligned = find_unaligned(graph, packing);
  const auto own =
      std::ranges::find(unaligned, layer, [](const Unaligned& one) { return one.node->name; });
  if (own == unaligned.end()) return std::nullopt;
  const Unaligned& first = *own;
  const Node& start = start_of_shift(graph, packing, first);
  std::set<std::string> names;
  for (const Unaligned& one : unaligned) names.insert(one.tensor->name);
  Misalignment found{.tensors = static_cast<int>(names.size()),
                     .faults = needs_alignment(graph, *first.node),
                     .layer = first.node->name,
                     .tensor = first.tensor->name,
                     .remainder = remainder_of(packing, *first.tensor),
                     .shifted_by = start.name};
  for (const Parameter& tensor : start.*first.list)
    found.shifted_by_bytes += tensor.is_own() ? bytes_of(graph, tensor) : 0;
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
