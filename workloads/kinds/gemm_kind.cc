#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "workloads/kinds/planned_workload.h"
#include "workloads/kinds/units.h"

namespace shakedown {
namespace {

void settle_gemm(pb::Workload& workload, bool on_cpu) {
  pb::Gemm& gemm = *workload.mutable_gemm();
  const std::uint32_t size = gemm.has_size() ? gemm.size() : on_cpu ? 128 : 8192;
  if (!gemm.has_m()) gemm.set_m(size);
  if (!gemm.has_n()) gemm.set_n(size);
  if (!gemm.has_k()) gemm.set_k(size);
  const bool slow =
      on_cpu || gemm.precision() == pb::Gemm::FP32 || gemm.precision() == pb::Gemm::FP64;
  if (!gemm.has_products()) gemm.set_products((slow ? 1 : gemm.has_pulse() ? 2 : 32) * kPlacements);
}

std::pair<Graph, StepPlan> plan_gemm(const pb::Workload& workload) {
  const pb::Gemm& spec = workload.gemm();
  DrillPlanner planner;
  const DType type = operand_type(spec);
  for (const auto& [name, size] : {std::pair{"m", spec.m()}, {"n", spec.n()}, {"k", spec.k()}}) {
    const std::string field =
        fmt::format("gemm.{}", spec.has_size() && size == spec.size() ? "size" : name);
    need_within(field, size, 16, 65536);  // Longer sums could overflow fp16 and int32.
    if (size_of(type) == 1 && size % 16 != 0)
      throw SpecError(field, fmt::format("needs a multiple of 16 in {}", name_of(type)));
  }
  if (spec.has_size()) need_within("gemm.size", spec.size(), 16, 65536);
  need_within("gemm.products", spec.products(), kPlacements, 3000);
  if (spec.products() % kPlacements != 0)
    throw SpecError("gemm.products", "needs a multiple of 3: each is computed three times");
  const std::int64_t elements = std::int64_t{spec.m()} * spec.n();
  planner.graph.activation_type = type;
  planner.graph.tf32 = spec.precision() == pb::Gemm::TF32;
  planner.add_node("product", kProductNode);
  for (std::uint32_t i = 0; i < spec.products(); ++i)
    planner.add_stage(result_type(type), elements);
  const std::int64_t rows = spec.m() + std::int64_t{kPlacements} * spec.n();
  planner.plan.arena_bytes =
      rows * spec.k() * size_of(type) + 2 * kPlacements * planner.plan.tensors[0].bytes();
  return {planner.graph, planner.plan};
}

bool halve_gemm(pb::Workload& workload, FieldChanges& changes) {
  pb::Gemm& gemm = *workload.mutable_gemm();
  const std::uint32_t largest = std::max({gemm.m(), gemm.n(), gemm.k()});
  const std::uint32_t half = largest / 32 * 16;
  if (half == 0) return false;
  if (gemm.m() == largest) gemm.set_m(changes["gemm.m"] = half);
  if (gemm.n() == largest) gemm.set_n(changes["gemm.n"] = half);
  if (gemm.k() == largest) gemm.set_k(changes["gemm.k"] = half);
  return true;
}

std::string gemm_precision(const pb::Workload& workload) {
  return pb::Gemm::Precision_Name(workload.gemm().precision());
}

double gemm_flops(const PlannedWorkload& model, std::uint32_t /*replicas*/) {
  return step_flops(model.spec.gemm());
}

std::vector<DeviceSpeed> gemm_speeds(const PlannedWorkload& model, Role /*role*/) {
  return {{kTflops, 1e-3 * step_flops(model.spec.gemm())}};
}

}  // namespace

DType operand_type(const pb::Gemm& gemm) {
  constexpr std::array kTypes = {DType::bf16, DType::f8,  DType::f16, DType::f32,
                                 DType::f32,  DType::f64, DType::i8};
  return kTypes.at(gemm.precision());
}

double step_flops(const pb::Gemm& gemm) {
  return 2.0 * gemm.m() * gemm.n() * gemm.k() * gemm.products();
}

WorkloadKind gemm_kind() {
  return {.settle = settle_gemm,
          .plan = plan_gemm,
          .halve = halve_gemm,
          .precision = gemm_precision,
          .use_fp16 = [](pb::Workload& own) { own.mutable_gemm()->set_precision(pb::Gemm::FP16); },
          .uses_a_library = true,
          .calls_per_check = kPlacements,
          .metrics = {kTflops},
          .step_flops = gemm_flops,
          .device_speeds = gemm_speeds,
          .has_speed_limits = true,
          .gap_without_a_peer = "Small faults in a matrix product that depend only on the data"};
}

}  // namespace shakedown
