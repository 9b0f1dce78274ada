#include "workloads/kinds/drills.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;
constexpr std::uint64_t kUnitBytes = 16;
constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 43;

void settle_gemm(pb::Gemm& gemm, bool on_cpu) {
  const std::uint32_t size = gemm.has_size() ? gemm.size() : on_cpu ? 128 : 8192;
  if (!gemm.has_m()) gemm.set_m(size);
  if (!gemm.has_n()) gemm.set_n(size);
  if (!gemm.has_k()) gemm.set_k(size);
  const bool slow =
      on_cpu || gemm.precision() == pb::Gemm::FP32 || gemm.precision() == pb::Gemm::FP64;
  if (!gemm.has_products()) gemm.set_products((slow ? 1 : gemm.has_pulse() ? 2 : 32) * kPlacements);
}

void settle_collective(pb::Collective& collective, bool on_cpu) {
  if (collective.operations().empty()) {
    for (int operation = 0; operation < pb::Collective::Operation_ARRAYSIZE; ++operation)
      collective.add_operations(static_cast<pb::Collective::Operation>(operation));
  }
  if (!collective.has_largest())
    collective.set_largest(std::max(collective.smallest(), (on_cpu ? 1 : 128) * kMiB));
  if (!collective.has_smallest())
    collective.set_smallest(std::min<std::uint64_t>(collective.largest(), 4096));
  if (!collective.has_factor()) collective.set_factor(8);
}

void need(const std::string& field, std::uint64_t value, std::uint64_t least, std::uint64_t most) {
  if (value < least || value > most)
    throw SpecError(field, fmt::format("needs a value from {} to {}", least, most));
}

void need_bytes(const std::string& field, std::uint64_t value, std::uint64_t least) {
  if (value < least || value > kMostBytes) {
    throw SpecError(
        field, fmt::format("needs from {} to {}", format_bytes(least), format_bytes(kMostBytes)));
  }
}

class Planner {
 public:
  std::pair<Graph, StepPlan> plan(const pb::Workload& workload) && {
    graph_.batch = 1;
    if (workload.has_gemm()) gemm(workload.gemm());
    if (workload.has_memory()) memory(workload.memory());
    if (workload.has_collective()) collective(workload.collective());
    if (workload.has_copy()) copy(workload.copy());
    plan_.layers.resize(graph_.nodes.size());
    plan_.end_local_probe = plan_.first_shared_probe = static_cast<int>(plan_.probes.size());
    return {std::move(graph_), std::move(plan_)};
  }

 private:
  void gemm(const pb::Gemm& spec) {
    const DType type = operand_type(spec);
    for (const auto& [name, size] : {std::pair{"m", spec.m()}, {"n", spec.n()}, {"k", spec.k()}}) {
      const std::string field =
          fmt::format("gemm.{}", spec.has_size() && size == spec.size() ? "size" : name);
      need(field, size, 16, 65536);  // Longer sums could overflow fp16 and int32.
      if (size_of(type) == 1 && size % 16 != 0)
        throw SpecError(field, fmt::format("needs a multiple of 16 in {}", name_of(type)));
    }
    if (spec.has_size()) need("gemm.size", spec.size(), 16, 65536);
    need("gemm.products", spec.products(), kPlacements, 3000);
    if (spec.products() % kPlacements != 0)
      throw SpecError("gemm.products", "needs a multiple of 3: each is computed three times");
    const std::int64_t elements = std::int64_t{spec.m()} * spec.n();
    node("product");
    for (std::uint32_t i = 0; i < spec.products(); ++i) stage(result_type(type), elements);
    const std::int64_t rows = spec.m() + std::int64_t{kPlacements} * spec.n();
    plan_.arena_bytes =
        rows * spec.k() * size_of(type) + 2 * kPlacements * plan_.tensors[0].bytes();
  }

  // How much there is to test is known only when the trial starts.
  void memory(const pb::Memory& spec) {
    if (spec.has_size()) need_bytes("memory.size", spec.size(), 4096);
    if (spec.has_percent() && (spec.percent() <= 0 || spec.percent() > 99))
      throw SpecError("memory.percent", "needs a value above 0 and up to 99");
    for (const char* pattern : {"address", "inverse_address", "walking_one", "walking_zero",
                                "random", "inverse_random"}) {
      node(pattern);
      stage(DType::word, kMaxTensorElements);
    }
    plan_.probed_bytes = 0;
    plan_.arena_bytes = static_cast<std::int64_t>(spec.size());
  }

  void collective(const pb::Collective& spec) {
    constexpr std::array kTypes = {DType::f32, DType::f64, DType::f16, DType::bf16};
    const DType type = kTypes.at(spec.precision());
    need_bytes("collective.largest", spec.largest(), kUnitBytes);
    need_bytes("collective.smallest", spec.smallest(), 1);
    if (spec.smallest() > spec.largest())
      throw SpecError("collective.smallest",
                      "is more than the largest, " + format_bytes(spec.largest()));
    need("collective.factor", spec.factor(), 2, 1 << 20);
    std::vector<std::int64_t> sizes;
    for (std::uint64_t bytes = spec.largest(); bytes >= std::max(spec.smallest(), kUnitBytes);
         bytes /= spec.factor())
      sizes.insert(sizes.begin(), static_cast<std::int64_t>(bytes));
    for (int i = 0; i < spec.operations_size(); ++i) {
      const std::string name = lower_case(pb::Collective::Operation_Name(spec.operations(i)));
      if (std::ranges::count(graph_.nodes, name, &Node::name) > 0)
        throw SpecError(fmt::format("collective.operations[{}]", i), name + " is already listed");
      node(name);
      for (const std::int64_t bytes : sizes) {
        stage(type, bytes / size_of(type));
        plan_.stages.back().sent = tensor(name + ".input", type, bytes / size_of(type));
      }
    }
    plan_.arena_bytes = 2 * sizes.back();
  }

  void copy(const pb::Copy& spec) {
    need_bytes("copy.size", spec.size(), 4096);
    const auto words = static_cast<std::int64_t>(spec.size() / kUnitBytes * 2);
    for (const char* direction : {"to_device", "to_host", "to_peer"}) {
      node(direction);
      stage(DType::word, words);
    }
    plan_.arena_bytes = 2 * 8 * words;
  }

  void node(const std::string& name) {
    graph_.nodes.push_back({.name = name, .shape = {1}});
    calls_ = 0;
  }

  TensorId tensor(const std::string& name, DType type, std::int64_t elements) {
    plan_.tensors.push_back({name, type, elements});
    return static_cast<TensorId>(plan_.tensors.size()) - 1;
  }

  // Of the latest node, with one result.
  void stage(DType type, std::int64_t elements) {
    const auto index = static_cast<int>(plan_.stages.size());
    const TensorId result = tensor(graph_.nodes.back().name + ".output", type, elements);
    plan_.probes.push_back({result, index});
    plan_.probed_bytes += plan_.tensors[result].bytes();
    plan_.stages.push_back({Action::forward, Pass::forward,
                            static_cast<int>(graph_.nodes.size()) - 1, -1, index, index + 1,
                            calls_++});
  }

  Graph graph_;
  StepPlan plan_;
  int calls_ = 0;
};

}  // namespace

pb::Workload settle(pb::Workload workload, bool on_cpu) {
  if (workload.has_gemm()) settle_gemm(*workload.mutable_gemm(), on_cpu);
  if (workload.has_collective()) settle_collective(*workload.mutable_collective(), on_cpu);
  // A host's memory belongs to other programs too.
  if (workload.has_memory() && workload.memory().amount_case() == pb::Memory::AMOUNT_NOT_SET)
    on_cpu ? workload.mutable_memory()->set_size(32 * kMiB)
           : workload.mutable_memory()->set_percent(95);
  if (workload.has_copy()) {
    if (!workload.copy().has_size()) workload.mutable_copy()->set_size((on_cpu ? 4 : 256) * kMiB);
    if (workload.groups() == pb::Workload::ALL) workload.set_groups(pb::Workload::NODE);
    if (workload.groups() != pb::Workload::NODE)
      throw SpecError("groups", "a copy stays within a host, so this can only be node");
  }
  return workload;
}

std::pair<Graph, StepPlan> plan_drill(const pb::Workload& workload) {
  return Planner().plan(workload);
}

DType operand_type(const pb::Gemm& gemm) {
  constexpr std::array kTypes = {DType::bf16, DType::f8,  DType::f16, DType::f32,
                                 DType::f32,  DType::f64, DType::i8};
  return kTypes.at(gemm.precision());
}

double step_flops(const pb::Gemm& gemm) {
  return 2.0 * gemm.m() * gemm.n() * gemm.k() * gemm.products();
}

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

// A round-robin tournament: among an odd number each meets the one that is opposite, and whoever is
// opposite itself meets the last of an even number.
std::uint32_t partner_of(Role role, std::uint32_t round) {
  const std::uint64_t odd = rounds_to_meet(role.replicas);
  // With this stride, even a few rounds join both near ranks and far ones.
  std::uint64_t stride = odd < 8 ? 1 : odd * 3 / 8;
  while (std::gcd(stride, odd) != 1) ++stride;
  const std::uint64_t alone = round * stride % odd;
  if (role.rank == odd) return alone;
  if (role.rank == alone) return odd < role.replicas ? odd : alone;
  return (2 * alone + odd - role.rank) % odd;
}

}  // namespace shakedown
