// From the text of --inject to one exact fault.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proto/fault.pb.h"
#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

inline constexpr std::uint32_t kLargestTile = 64;

// What is left out is drawn from a key.
struct FaultRequest {
  pb::Fault::Kind kind = pb::Fault::FLIP;
  std::optional<std::uint32_t> replica;
  std::optional<std::uint32_t> step;
  std::optional<std::string> layer;
  std::optional<Pass> pass;
  std::optional<Pass> collective;
  std::optional<std::uint32_t> bit;
  double factor = 3;
  std::optional<std::uint32_t> seconds;
  std::uint32_t leave_mib = 0;
  std::uint32_t tile = 8;
  bool cudnn_only = false;
  std::uint64_t every = 100;
  bool sure = true;
  std::optional<std::uint32_t> sm;
  std::optional<std::string> unit;
};

// What faults can strike.
struct FaultTargets {
  std::uint32_t replicas = 1;
  bool on_cpu = false;
  // The SMs of a replica's device. Until they are known it is null, or gives none.
  std::function<std::vector<std::uint32_t>(std::uint32_t)> sms_of;
};

struct PlacedFault {
  std::size_t workload = 0;
  pb::Fault fault;
};

inline bool strikes(const pb::Fault& fault, std::uint32_t replica) {
  return fault.everywhere() || fault.replica() == replica;
}

// What remains of a lasting fault outside the rounds that count, and in later workloads.
inline pb::Fault without_its_sure_strike(pb::Fault fault) {
  fault.clear_sure();
  return fault;
}

// In the form that parse_fault reads.
std::string format_fault(const pb::Fault& fault);

// The faults of a workload: its own, and the lasting ones of those before it.
std::vector<pb::Fault> faults_of(const std::vector<PlacedFault>& placed, std::size_t workload);

// The rest throw InputError.

// "flip:replica=1,step=4,layer=net.conv1".
FaultRequest parse_fault(const std::string& text);

// A fault in one of the first `steps` steps.
pb::Fault draw_fault(const FaultRequest& request, const Graph& graph, const StepPlan& plan,
                     const FaultTargets& targets, std::uint32_t steps, std::uint64_t key);

// Puts each in the first of the workloads that has such a step, layer, pass and bit. A hang without
// a length of its own outlasts `timeout`.
std::vector<PlacedFault> place_faults(const std::vector<FaultRequest>& requests,
                                      const std::vector<pb::Workload>& workloads,
                                      const FaultTargets& targets, std::uint64_t seed,
                                      std::chrono::milliseconds timeout);

}  // namespace shakedown
