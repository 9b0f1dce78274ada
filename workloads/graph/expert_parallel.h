// Expert parallelism in a graph. The rows of each replica travel to the replicas that have their
// experts, and back. There they lie in the order of their senders, and then of their experts. Each
// pair of a sender and an expert is a product of its own, so all bits are those of DDP.
#pragma once

#include "workloads/graph/graph.h"

namespace shakedown {

// The kinds of the nodes that `distribute` adds. The last two read the first as their last input.
inline constexpr const char* kRowCounts = "row_counts";
inline constexpr const char* kToExperts = "to_experts";
inline constexpr const char* kFromExperts = "from_experts";

// The options of a node of row counts.
struct ExpertShares {
  std::vector<std::int64_t> firsts;  // The first expert of each host, and then the end.
  std::int64_t on_each = 0;          // Each host has room for so many.
  std::int64_t rows = 0;             // That one replica sends in all.
  std::int64_t most_rows = 0;        // From one replica to another. Any more are dropped.
};

// Of a hosted layer: where that host's experts begin in its weight. Past the last host, the end.
std::int64_t first_weight_of(const Graph& graph, const Node& layer, std::int64_t host);

// So that both ends agree on the sizes of an all-to-all even if one copy is corrupt.
inline constexpr std::int64_t kCopiesOfACount = 3;

// In any of its layers; 0 if it has none.
std::int64_t fewest_experts(const Graph& graph);

// Throws SpecError if its experts cannot be dealt out.
void check_experts(const Graph& graph);

// The graph that a replica of that trial runs.
Graph distribute(Graph graph, const Sharding& sharding);

// For each node, its number before `distribute`. Its weights and its data are drawn from that.
std::vector<int> original_numbers(const Graph& graph);

}  // namespace shakedown
