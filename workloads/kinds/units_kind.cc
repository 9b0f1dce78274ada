#include <fmt/format.h>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "workloads/kinds/planned_workload.h"
#include "workloads/kinds/units.h"

namespace shakedown {
namespace {

void settle_units(pb::Workload& workload, bool on_cpu) {
  pb::Units& units = *workload.mutable_units();
  if (!units.has_calls()) units.set_calls(on_cpu ? 1 : 12);
  if (!units.only().empty()) return;
  for (const std::string& name : unit_names(on_cpu)) units.add_only(name);
}

// How many SMs there are to vote is known only on the device.
std::pair<Graph, StepPlan> plan_units(const pb::Workload& workload) {
  const pb::Units& spec = workload.units();
  need_within("units.calls", spec.calls(), 1, 240);
  DrillPlanner planner;
  for (const std::string& typed : spec.only()) {
    std::string name;
    try {
      name = parse_unit(typed);
    } catch (const InputError& error) {
      throw SpecError("units.only", error.what());
    }
    if (contains(planner.graph.nodes, name, &Node::name))
      throw SpecError("units.only", fmt::format("has {} twice", quote(name)));
    planner.add_node(name, kUnitNode);
    for (std::uint32_t call = 0; call < spec.calls(); ++call)
      planner.add_stage(DType::word, kMaxTensorElements);
  }
  planner.plan.probed_bytes = 0;
  return {planner.graph, planner.plan};
}

}  // namespace

WorkloadKind units_kind() {
  return {.settle = settle_units,
          .plan = plan_units,
          .own_time = nullptr,
          .gap_without_a_peer = "A fault that every SM of a device has in the same way"};
}

}  // namespace shakedown
