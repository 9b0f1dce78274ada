// From the text of --inject to one exact bit of one tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/fault.pb.h"
#include "proto/workload.pb.h"
#include "workloads/graph.h"
#include "workloads/step_plan.h"

namespace shakedown {

// What is left out is drawn from a key.
struct FaultRequest {
  std::optional<std::uint32_t> replica;
  std::optional<std::uint32_t> step;
  std::optional<std::string> layer;
  std::optional<Pass> pass;
  std::optional<std::uint32_t> bit;
};

struct PlacedFault {
  std::size_t workload = 0;
  pb::Fault fault;
};

// In the form that parse_fault reads.
std::string format_fault(const pb::Fault& fault);

// The rest throw InputError.

// "flip:replica=1,step=4,layer=net.conv1".
FaultRequest parse_fault(const std::string& text);

// A fault in one of the first `steps` steps.
pb::Fault draw_fault(const FaultRequest& request, const Graph& graph, const StepPlan& plan,
                     std::uint32_t replicas, std::uint32_t steps, std::uint64_t key);

// Puts each in the first of the workloads that has such a step, layer, pass and bit.
std::vector<PlacedFault> place_faults(const std::vector<FaultRequest>& requests,
                                      const std::vector<pb::Workload>& workloads,
                                      std::uint32_t replicas, std::uint64_t seed);

}  // namespace shakedown
