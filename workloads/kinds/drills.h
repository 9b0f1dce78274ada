// The workloads that are no models. Each has a Graph and a StepPlan all the same, whose nodes name
// its parts, so that it runs, is watched and takes faults as a model does.
#pragma once

#include "workloads/kinds/kind.h"

namespace shakedown {

// A `gemm` computes each product this many times, with the operands' rows in other places.
inline constexpr int kPlacements = 3;

// The stages of a `memory` and of a `copy`, in order.
enum class Pattern { address, inverse_address, walking_one, walking_zero, random, inverse_random };
enum class Direction { to_device, to_host, to_peer };

// Drills move data in pieces of this size.
inline constexpr std::uint64_t kUnitBytes = 16;

// Both throw SpecError for a value that is out of range.
void need_within(const std::string& field, std::uint64_t value, std::uint64_t least,
                 std::uint64_t most);
void need_bytes(const std::string& field, std::uint64_t value, std::uint64_t least);

class DrillPlanner {
 public:
  DrillPlanner() { graph.batch = 1; }

  // Users see a node as a layer, in findings and in --inject.
  void add_node(const std::string& name, std::string_view kind = {});
  TensorId add_tensor(const std::string& name, DType type, std::int64_t elements);
  // Of the latest node, with one result.
  void add_stage(DType type, std::int64_t elements);
  void swap_in_latest_stage() { plan.swap_stage = static_cast<int>(plan.stages.size()) - 1; }

  Graph graph;
  StepPlan plan;

 private:
  int calls_ = 0;
};

DType operand_type(const pb::Gemm& gemm);
double step_flops(const pb::Gemm& gemm);

// A stage of a `collective`, on so many replicas. Sizes are as nccl-tests counts them, and are
// rounded to whole parts of 16 bytes.
struct Transfer {
  Transfer(const Graph& graph, const StepPlan& plan, const Stage& stage, std::uint32_t replicas);

  std::int64_t bytes() const { return std::max(input, output) * size_of(type); }

  pb::Collective::Operation operation{};
  DType type;
  std::int64_t input = 0;  // Elements, on each replica.
  std::int64_t output = 0;
  double bus_factor = 1;  // From the algorithm's bandwidth to the bus's.
};

// With whom a replica swaps data in that round; itself if it sits the round out.
std::uint32_t partner_of(Role role, std::uint32_t round);
// In so many rounds each meets all the others.
inline std::uint32_t rounds_to_meet(std::uint32_t replicas) { return replicas - 1 + replicas % 2; }

}  // namespace shakedown
