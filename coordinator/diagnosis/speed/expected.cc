#include "coordinator/diagnosis/speed/expected.h"

#include <bit>

#include "base/text.h"

namespace shakedown {
namespace {

using Gpu = Topology::Gpu;
using Kind = Path::Kind;

// Less work than this measures the latency of a call, or a cache.
constexpr double kShortestStepSeconds = 1e-3;
constexpr double kShortestTransferSeconds = 2.5e-4;
constexpr double kShortestRingSeconds = 1e-3;
constexpr double kFewestTransferBytes = 16 << 20;
constexpr double kFewestBytesOfATree = 1 << 30;  // For its latency not to matter.
constexpr std::uint64_t kFewestMemoryBytes = 1 << 30;
constexpr std::uint32_t kNarrowestProduct = 2048;
constexpr std::uint32_t kShortestSum = 512;
constexpr std::uint32_t kFullSizeProduct = 4096;

// Fitted to the built-in models on an H200: attention's share of a large product's speed, and how
// often a checked byte passes through memory beside the products.
constexpr double kAttentionShare = 0.6;
constexpr double kImagePasses = 2;
constexpr double kOtherPasses = 0.6;

constexpr std::uint64_t kLargestDefaultMessage = std::uint64_t{4} << 30;  // As published figures.
constexpr double kDefaultMessageSeconds = 0.05;

const pb::Shares& shares() { return gpu_models().shares(); }

std::optional<ExpectedSpeed> make(double limit, const pb::Share& share, const char* path = "") {
  if (limit <= 0 || share.share() <= 0) return std::nullopt;
  return ExpectedSpeed{limit, share.share(), share.floor(), path};
}

double figure_for(const pb::ByPrecision& figures, pb::Gemm::Precision precision) {
  const auto* field = pb::ByPrecision::descriptor()->FindFieldByName(
      lower_case(pb::Gemm::Precision_Name(precision)));
  return pb::ByPrecision::GetReflection()->GetDouble(figures, field);
}

const pb::GpuModel& model_of(const Gpu& gpu) {
  return gpu.model == nullptr ? pb::GpuModel::default_instance() : *gpu.model;
}

double peak_tflops(const Gpu& gpu, pb::Gemm::Precision precision) {
  const pb::GpuArchitecture* architecture = find_gpu_architecture(gpu.info.architecture());
  double operations = figure_for(model_of(gpu).operations(), precision);
  if (operations == 0 && architecture != nullptr)
    operations = figure_for(architecture->operations(), precision);
  return 1e-6 * operations * gpu.info.limits().multiprocessors() * gpu.info.limits().sm_mhz();
}

pb::Gemm::Precision of_products(pb::Train::Precision precision) {
  pb::Gemm::Precision same{};
  pb::Gemm::Precision_Parse(pb::Train::Precision_Name(precision), &same);
  return same;
}

// As a share of the highest. A low one counts only if the default power limit is what holds it
// down.
double clock_to_judge_by(const Gpu& gpu, const Load& load) {
  const pb::GpuHealth& health = gpu.info.health();
  const bool at_full_power =
      health.has_default_limit_watts() && load.watts >= 0.85 * health.default_limit_watts();
  return std::max(
      *load.sm_mhz / gpu.info.limits().sm_mhz(),
      at_full_power ? shares().lowest_clock_at_full_power() : shares().lowest_healthy_clock());
}

std::optional<ExpectedSpeed> expect_large_product(const Gpu& gpu, pb::Gemm::Precision precision,
                                                  const std::optional<Load>& load) {
  std::optional<ExpectedSpeed> expected =
      make(gpu.is_shared ? 0 : peak_tflops(gpu, precision), shares().gemm_at_highest_clock());
  if (!expected) return expected;
  // Power sets the speed that a model holds, whatever highest clock this card reports.
  if (const double own = figure_for(model_of(gpu).gemm_shares(), precision); own > 0)
    return ExpectedSpeed{expected->limit, own * gpu.model->sm_mhz() / gpu.info.limits().sm_mhz(),
                         shares().model_floor()};
  if (!load || !load->sm_mhz) return expected;
  const double share = shares().gemm_at_measured_clock().share() * clock_to_judge_by(gpu, *load);
  // In the other precisions, cuBLASLt fills the SMs of some architectures only by half.
  if (precision == pb::Gemm::BF16 || precision == pb::Gemm::FP16 || precision == pb::Gemm::TF32)
    return ExpectedSpeed{expected->limit, share, shares().gemm_at_measured_clock().floor()};
  expected->share = std::min(expected->share, share);
  return expected;
}

const pb::PathShares& shares_of(Kind kind) {
  switch (kind) {
    case Kind::nvlink: return shares().nvlink();
    case Kind::pcie_switch: return shares().pcie_switch();
    case Kind::detour:
    case Kind::through_cpu: return shares().through_cpu();
    case Kind::without_gpudirect: return shares().without_gpudirect();
    case Kind::infiniband: return shares().infiniband();
    case Kind::roce: return shares().roce();
    case Kind::efa: return shares().efa();
    case Kind::unknown:
    case Kind::ethernet: break;
  }
  return pb::PathShares::default_instance();
}

std::optional<ExpectedSpeed> for_large(std::optional<ExpectedSpeed> expected, double bytes,
                                       double least_seconds) {
  if (!expected || bytes < std::max(kFewestTransferBytes, 1e9 * expected->value() * least_seconds))
    return std::nullopt;
  return expected;
}

}  // namespace

void ExpectedSpeed::enter_in(pb::Measurement& measurement) const {
  measurement.set_limit(limit);
  measurement.set_expected(value());
  measurement.set_ratio(measurement.value() / value());
  if (floor > 0) measurement.set_floor(floor * value());
  measurement.set_path(path);
}

std::optional<ExpectedSpeed> expect_gemm(const Gpu& gpu, const pb::Gemm& gemm,
                                         const std::optional<Load>& load) {
  // Between a pulse's rests, the clock says nothing of the work.
  std::optional<ExpectedSpeed> expected =
      expect_large_product(gpu, gemm.precision(), gemm.has_pulse() ? std::nullopt : load);
  const bool aligned = (gemm.m() | gemm.n() | gemm.k()) % 8 == 0;
  if (!expected || !aligned || std::min(gemm.m(), gemm.n()) < kNarrowestProduct ||
      gemm.k() < kShortestSum || step_flops(gemm) < 1e12 * expected->value() * kShortestStepSeconds)
    return std::nullopt;
  const auto useful = [](double terms) { return terms / (terms + shares().gemm_check_terms()); };
  expected->share *= std::min(1.0, useful(gemm.k()) / useful(2 * kFullSizeProduct));
  if (std::min({gemm.m(), gemm.n(), gemm.k()}) < kFullSizeProduct)
    expected->floor = std::min(expected->floor, shares().small_gemm_floor());
  return expected;
}

double peak_tflops(const Gpu& gpu, pb::Train::Precision precision) {
  return peak_tflops(gpu, of_products(precision));
}

std::optional<ExpectedSpeed> expect_training(const Gpu& gpu, const PlannedWorkload& model,
                                             const pb::Train& train) {
  const Graph& graph = model.graph;
  const pb::Gemm::Precision precision = of_products(train.precision());
  const std::optional<ExpectedSpeed> products = expect_large_product(gpu, precision, std::nullopt);
  const std::optional<ExpectedSpeed> others =
      expect_large_product(gpu, graph.fp8 ? pb::Gemm::BF16 : precision, std::nullopt);
  const std::optional<ExpectedSpeed> memory = expect_memory(gpu, {});
  const double flops = graph.step_flops();
  if (!products || !others || !memory || flops <= 0) return std::nullopt;
  auto calls = static_cast<double>(model.plan.stages.size());
  double seconds = 0;
  for (const Node& node : graph.nodes) {
    calls += static_cast<double>(2 * node.serial_steps());
    const double share = node.is("dot_product_attention") ? kAttentionShare : 1;
    seconds += 1e-12 * graph.step_flops(node) / (node.fp8 ? products : others)->value() / share;
  }
  const double passes =
      std::ranges::any_of(graph.nodes, &Node::is_image) ? kImagePasses : kOtherPasses;
  seconds += 1e-9 * passes * static_cast<double>(model.plan.probed_bytes) / memory->value() +
             1e-6 * calls * shares().model_stage_microseconds();
  return ExpectedSpeed{products->limit, 1e-12 * flops / seconds / products->limit};
}

std::optional<ExpectedSpeed> expect_memory(const Gpu& gpu, const pb::Memory& memory) {
  const pb::GpuLimits& limits = gpu.info.limits();
  const pb::GpuModel& model = model_of(gpu);
  if (gpu.is_shared || (memory.has_size() && memory.size() < kFewestMemoryBytes) ||
      (memory.has_percent() &&
       memory.percent() / 100 * static_cast<double>(gpu.info.memory_bytes()) < kFewestMemoryBytes))
    return std::nullopt;
  double bits = limits.memory_bus_bits();
  if (limits.is_slice()) {
    // Its SMs may be too few to fill its part of the bus.
    if (model.multiprocessors() == 0) return std::nullopt;
    bits = std::min(
        bits, 1.0 * model.memory_bus_bits() * limits.multiprocessors() / model.multiprocessors());
  }
  const double limit = 1e-3 * limits.memory_mhz() * bits * 2 / 8;
  if (limit > 0 && model.memory_share() > 0 && !limits.is_slice())
    return ExpectedSpeed{limit, model.memory_share(), shares().model_floor()};
  return make(limit, shares().memory());
}

std::optional<ExpectedSpeed> expect_host_copy(const Gpu& gpu, double bytes, int sharers) {
  if (gpu.is_shared || gpu.info.limits().is_slice()) return std::nullopt;
  return for_large(model_of(gpu).cpu_link_gbps() > 0
                       ? make(gpu.host_gbps(), shares().cpu_link_copy(), "NVLink-C2C")
                       : make(gpu.host_gbps() / sharers, shares().host_copy(), "PCIe"),
                   bytes, kShortestTransferSeconds);
}

std::optional<ExpectedSpeed> expect_link(const Path& path, Transferrer by, double bytes) {
  const pb::PathShares& own = shares_of(path.kind);
  return for_large(make(path.gbps / path.sharers,
                        by == Transferrer::nccl ? own.send_receive() : own.copy(), path.name()),
                   bytes, kShortestTransferSeconds);
}

std::optional<ExpectedSpeed> expect_bus_bandwidth(const Topology& topology, const Members& group,
                                                  const RingUse& use) {
  using C = pb::Collective;
  if (use.operation == C::ALL_TO_ALL || use.operation == C::SEND_RECEIVE) return std::nullopt;
  const bool sums = use.operation == C::ALL_REDUCE;
  const auto replicas = static_cast<double>(group.size());
  const Gpu& first = topology.gpu(group[0]);
  std::optional<ExpectedSpeed> slowest;
  double least_floor = 0;
  for (const Path& path : topology.of_ring(group)) {
    const pb::PathShares& own = shares_of(path.kind);
    std::optional<ExpectedSpeed> one =
        make(path.gbps / (use.beside_others ? path.sharers : 1), own.all_reduce(), path.name());
    if (!one) return std::nullopt;
    const double in_switches = model_of(first).all_reduce_share();
    if (path.kind == Kind::nvlink && first.links_to_switches > 0 && group.size() >= 8 &&
        in_switches > 0 && (in_switches < one->share || (sums && use.switches_may_sum)))
      one->share = in_switches;
    // Each step of the ring moves one replica's part.
    const double step_seconds = 1e-9 * use.bytes / replicas / one->value();
    const double of_ring = step_seconds / (step_seconds + 1e-6 * own.step_microseconds());
    one->share *= std::max(of_ring, sums && use.bytes >= kFewestBytesOfATree ? shares().tree() : 0);
    const double floor = one->floor * one->value();
    least_floor = slowest ? std::min(least_floor, floor) : floor;
    if (!slowest || one->value() < slowest->value()) slowest = one;
  }
  if (slowest) slowest->floor = least_floor / slowest->value();
  return for_large(slowest, use.bytes, kShortestRingSeconds);
}

std::uint64_t choose_message_size(const Topology& topology, const std::vector<Members>& groups) {
  std::uint64_t bytes = kLargestDefaultMessage;
  for (const Members& group : groups) {
    if (group.size() < 2) continue;
    const std::optional<ExpectedSpeed> expected =
        expect_bus_bandwidth(topology, group, {.bytes = kLargestDefaultMessage});
    const double fitting = expected ? 1e9 * expected->value() * kDefaultMessageSeconds : 0;
    bytes = std::min(bytes, std::bit_floor(static_cast<std::uint64_t>(fitting)));
  }
  return std::max(bytes, kSmallestDefaultMessage);
}

}  // namespace shakedown
