#include "workloads/kinds/fit.h"

#include <fmt/format.h>

#include <map>

#include "workloads/kinds/planned_workload.h"

namespace shakedown {
namespace {

// For the context, NCCL's buffers and the libraries' workspace.
constexpr double kReserveBytes = 0x1p30;
constexpr double kReserveShare = 0.2;

using Changes = std::map<std::string, std::uint64_t>;

// Each returns whether there was anything left to halve.
bool halve(pb::Train& train, Changes& changes) {
  if (const std::int64_t batch = build_graph(train).batch;
      batch >= 4 && !train.has_global_batch()) {
    train.set_batch(changes["train.batch"] = batch / 2);
    return true;
  }
  for (int i = 0; i < train.layers_size(); ++i) {
    const std::uint32_t layers = train.layers(i).transformer().layers();
    if (layers < 2) continue;
    train.mutable_layers(i)->mutable_transformer()->set_layers(
        changes[fmt::format("train.layers.{}.transformer.layers", i)] = layers / 2);
    return true;
  }
  return false;
}

bool halve(pb::Gemm& gemm, Changes& changes) {
  const auto half = [](std::uint32_t size) { return size / 32 * 16; };
  const std::uint32_t largest = std::max({gemm.m(), gemm.n(), gemm.k()});
  if (largest < 32) return false;
  if (gemm.m() == largest) gemm.set_m(changes["gemm.m"] = half(largest));
  if (gemm.n() == largest) gemm.set_n(changes["gemm.n"] = half(largest));
  if (gemm.k() == largest) gemm.set_k(changes["gemm.k"] = half(largest));
  return true;
}

bool halve(pb::Workload& workload, Changes& changes) {
  if (workload.has_train()) return halve(*workload.mutable_train(), changes);
  if (workload.has_gemm()) return halve(*workload.mutable_gemm(), changes);
  if (workload.copy().size() >= 8192) {
    workload.mutable_copy()->set_size(changes["copy.size"] = workload.copy().size() / 2);
    return true;
  }
  const std::uint64_t half = workload.collective().largest() / 2;
  if (half < std::max<std::uint64_t>(workload.collective().smallest(), 16)) return false;
  workload.mutable_collective()->set_largest(changes["collective.largest"] = half);
  return true;
}

}  // namespace

std::string fit(pb::Workload& workload, std::uint64_t memory) {
  const double room = static_cast<double>(memory) * (1 - kReserveShare) - kReserveBytes;
  Changes changes;
  while (static_cast<double>(PlannedWorkload(workload).plan.arena_bytes) > room &&
         halve(workload, changes)) {
  }
  std::vector<std::string> settings;
  for (const auto& [field, value] : changes) settings.push_back(fmt::format("{}={}", field, value));
  return fmt::format("{}", fmt::join(settings, ", "));
}

}  // namespace shakedown
