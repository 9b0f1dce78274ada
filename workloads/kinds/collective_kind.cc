#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

void settle_collective(pb::Workload& workload, bool on_cpu) {
  pb::Collective& collective = *workload.mutable_collective();
  if (collective.operations().empty()) {
    for (int operation = 0; operation < pb::Collective::Operation_ARRAYSIZE; ++operation)
      collective.add_operations(static_cast<pb::Collective::Operation>(operation));
  }
  if (!collective.has_largest())
    collective.set_largest(
        std::max<std::uint64_t>(collective.smallest(), (on_cpu ? 1 : 128) << 20));
  if (!collective.has_smallest())
    collective.set_smallest(std::min<std::uint64_t>(collective.largest(), 4096));
  if (!collective.has_factor()) collective.set_factor(8);
}

std::pair<Graph, StepPlan> plan_collective(const pb::Workload& workload) {
  const pb::Collective& spec = workload.collective();
  DrillPlanner planner;
  constexpr std::array kTypes = {DType::f32, DType::f64, DType::f16, DType::bf16};
  const DType type = kTypes.at(spec.precision());
  need_bytes("collective.largest", spec.largest(), kUnitBytes);
  need_bytes("collective.smallest", spec.smallest(), 1);
  if (spec.smallest() > spec.largest())
    throw SpecError("collective.smallest",
                    "is more than the largest, " + format_bytes(spec.largest()));
  need_within("collective.factor", spec.factor(), 2, 1 << 20);
  std::vector<std::int64_t> sizes;
  for (std::uint64_t bytes = spec.largest(); bytes >= std::max(spec.smallest(), kUnitBytes);
       bytes /= spec.factor())
    sizes.insert(sizes.begin(), static_cast<std::int64_t>(bytes));
  for (int i = 0; i < spec.operations_size(); ++i) {
    const std::string name = lower_case(pb::Collective::Operation_Name(spec.operations(i)));
    if (contains(planner.graph.nodes, name, &Node::name))
      throw SpecError(fmt::format("collective.operations[{}]", i), name + " is already listed");
    planner.add_node(name);
    for (const std::int64_t bytes : sizes) {
      planner.add_stage(type, bytes / size_of(type));
      planner.plan.stages.back().sent =
          planner.add_tensor(name + ".input", type, bytes / size_of(type));
    }
    if (spec.operations(i) == pb::Collective::SEND_RECEIVE) planner.swap_in_latest_stage();
  }
  planner.plan.arena_bytes = 2 * sizes.back();
  return {planner.graph, planner.plan};
}

bool halve_collective(pb::Workload& workload, FieldChanges& changes) {
  const std::uint64_t half = workload.collective().largest() / 2;
  if (half < std::max(workload.collective().smallest(), kUnitBytes)) return false;
  workload.mutable_collective()->set_largest(changes["collective.largest"] = half);
  return true;
}

}  // namespace

Transfer::Transfer(const Graph& graph, const StepPlan& plan, const Stage& stage,
                   std::uint32_t replicas)
    : type(plan.tensors[stage.sent].type) {
  using C = pb::Collective;
  for (int number = 0; number < C::Operation_ARRAYSIZE; ++number) {
    if (lower_case(C::Operation_Name(number)) == graph.nodes[stage.node].name)
      operation = static_cast<C::Operation>(number);
  }
  const bool in_parts =
      operation == C::ALL_GATHER || operation == C::REDUCE_SCATTER || operation == C::ALL_TO_ALL;
  const std::int64_t parts = in_parts ? replicas : 1;
  const auto unit = static_cast<std::int64_t>(kUnitBytes) / size_of(type);
  const std::int64_t part =
      std::max<std::int64_t>(plan.tensors[stage.sent].elements / parts / unit, 1) * unit;
  input = operation == C::ALL_GATHER ? part : part * parts;
  output = operation == C::REDUCE_SCATTER ? part : part * parts;
  if (in_parts || operation == C::ALL_REDUCE)
    bus_factor = (in_parts ? 1.0 : 2.0) * (replicas - 1) / replicas;
}

WorkloadKind collective_kind() {
  return {.settle = settle_collective,
          .plan = plan_collective,
          .halve = halve_collective,
          .needs_a_partner = true,
          .metrics = {kBusGbps, kLinkGbps},
          .own_time = nullptr,
          .link_metric = kLinkGbps,
          .times_transfers = true,
          .has_speed_limits = true,
          .sums = true};
}

}  // namespace shakedown
