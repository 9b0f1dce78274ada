#include "base/errors.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

// Devices differ in how much memory is free, so their times are for checking this much.
constexpr double kUnitOfMemory = 5e10;

void settle_memory(pb::Workload& workload, bool on_cpu) {
  pb::Memory& memory = *workload.mutable_memory();
  // A host's memory belongs to other programs too.
  if (memory.amount_case() == pb::Memory::AMOUNT_NOT_SET)
    on_cpu ? memory.set_size(32 << 20) : memory.set_percent(95);
}

// How much there is to test is known only when the trial starts.
std::pair<Graph, StepPlan> plan_memory(const pb::Workload& workload) {
  const pb::Memory& spec = workload.memory();
  DrillPlanner planner;
  if (spec.has_size()) need_bytes("memory.size", spec.size(), 4096);
  if (spec.has_percent() && (spec.percent() <= 0 || spec.percent() > 99))
    throw SpecError("memory.percent", "needs a value above 0 and up to 99");
  for (const char* pattern :
       {"address", "inverse_address", "walking_one", "walking_zero", "random", "inverse_random"}) {
    planner.add_node(pattern);
    planner.add_stage(DType::word, kMaxTensorElements);
  }
  planner.plan.probed_bytes = 0;
  planner.plan.arena_bytes = static_cast<std::int64_t>(spec.size());
  return {planner.graph, planner.plan};
}

std::uint64_t memory_time(const pb::StepFacts& step) {
  return static_cast<std::uint64_t>(static_cast<double>(step.forward_ns()) * kUnitOfMemory /
                                    static_cast<double>(step.checked_bytes()));
}

std::vector<DeviceSpeed> memory_speeds(const PlannedWorkload& /*model*/, Role /*role*/) {
  return {{kMemoryGbps, 2 * kUnitOfMemory}};  // Written, and read.
}

}  // namespace

WorkloadKind memory_kind() {
  return {.settle = settle_memory,
          .plan = plan_memory,
          .metrics = {kMemoryGbps, kMemoryCovered},
          .own_time = memory_time,
          .device_speeds = memory_speeds,
          .has_speed_limits = true};
}

}  // namespace shakedown
