#include "base/errors.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

void settle_copy(pb::Workload& workload, bool on_cpu) {
  if (!workload.copy().has_size()) workload.mutable_copy()->set_size((on_cpu ? 4 : 256) << 20);
  if (workload.groups() == pb::Workload::ALL) workload.set_groups(pb::Workload::NODE);
  if (workload.groups() != pb::Workload::NODE)
    throw SpecError("groups", "a copy stays within a host, so this can only be node");
}

std::pair<Graph, StepPlan> plan_copy(const pb::Workload& workload) {
  const pb::Copy& spec = workload.copy();
  DrillPlanner planner;
  need_bytes("copy.size", spec.size(), 4096);
  const auto words = static_cast<std::int64_t>(spec.size() / kUnitBytes * 2);
  for (const char* direction : {"to_device", "to_host", "to_peer"}) {
    planner.add_node(direction);
    planner.add_stage(DType::word, words);
  }
  planner.swap_in_latest_stage();
  planner.plan.arena_bytes = 2 * 8 * words;
  return {planner.graph, planner.plan};
}

bool halve_copy(pb::Workload& workload, FieldChanges& changes) {
  if (workload.copy().size() < 8192) return false;
  workload.mutable_copy()->set_size(changes["copy.size"] = workload.copy().size() / 2);
  return true;
}

std::vector<DeviceSpeed> copy_speeds(const PlannedWorkload& model, Role /*role*/) {
  const auto bytes = static_cast<double>(model.plan.tensors[0].bytes());
  return {{kToDeviceGbps, bytes, static_cast<int>(Direction::to_device)},
          {kToHostGbps, bytes, static_cast<int>(Direction::to_host)}};
}

}  // namespace

WorkloadKind copy_kind() {
  return {.settle = settle_copy,
          .plan = plan_copy,
          .halve = halve_copy,
          .meets_every_partner = true,
          .metrics = {kToDeviceGbps, kToHostGbps, kToPeerGbps},
          .own_time =
              [](const pb::StepFacts& step) { return step.transfer_ns(0) + step.transfer_ns(1); },
          .device_speeds = copy_speeds,
          .link_metric = kToPeerGbps,
          .times_transfers = true,
          .times_host_link = true,
          .has_speed_limits = true,
          .gap_when_alone = "Copies between GPUs"};
}

}  // namespace shakedown
