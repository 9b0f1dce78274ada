#include "workloads/kinds/kind.h"

#include <fmt/format.h>

#include "workloads/kinds/list.h"

namespace shakedown {

std::string kind_of(const pb::Workload& workload) {
  return std::string(pb::Workload::descriptor()->FindFieldByNumber(workload.kind_case())->name());
}

const WorkloadKind& definition_of(const pb::Workload& workload) {
  static const auto kinds = [] {
    std::map<std::string, WorkloadKind> all;
    for (const auto& [name, define] : list_kinds()) all[name] = define();
    return all;
  }();
  return kinds.at(kind_of(workload));
}

pb::Workload settle(pb::Workload workload, bool on_cpu) {
  definition_of(workload).settle(workload, on_cpu);
  return workload;
}

std::vector<std::string> metrics_of(const pb::Workload& workload) {
  std::vector<std::string> metrics = definition_of(workload).metrics;
  metrics.emplace_back(kWatts);
  if (is_sharded(workload.train())) metrics.insert(metrics.end(), {kTokens, kScaling});
  return metrics;
}

std::string fit(pb::Workload& workload, std::uint64_t memory,
                const std::vector<std::uint32_t>& hosts) {
  // For the context, NCCL's buffers and the libraries' workspace.
  constexpr double kReserveBytes = 0x1p30;
  constexpr double kReserveShare = 0.2;
  const double room = static_cast<double>(memory) * (1 - kReserveShare) - kReserveBytes;
  const WorkloadKind& kind = definition_of(workload);
  FieldChanges changes;
  const auto needed = [&] {
    const auto [graph, plan] =
        workload.has_train() ? plan_training(workload.train(), hosts) : kind.plan(workload);
    double workspace = 0;
    for (const Node& node : graph.nodes) workspace = std::max(workspace, node.workspace_bytes);
    return static_cast<double>(plan.arena_bytes) + workspace;
  };
  while (needed() > room && kind.halve(workload, changes)) {
  }
  std::vector<std::string> settings;
  for (const auto& [field, value] : changes) settings.push_back(fmt::format("{}={}", field, value));
  return fmt::format("{}", fmt::join(settings, ", "));
}

}  // namespace shakedown
