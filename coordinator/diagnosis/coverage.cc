#include "coordinator/diagnosis/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "workloads/packing.h"

namespace shakedown {

std::vector<std::string> gaps_of_workers(std::span<const pb::Hello> hellos) {
  std::vector<std::string> gaps;
  std::set<std::string> hosts;
  std::map<std::string, ReplicaIds> by_device;
  std::uint32_t replicas = 0;
  for (const pb::Hello& hello : hellos) {
    hosts.insert(hello.host());
    for (const pb::DeviceInfo& slot : hello.slots()) by_device[slot.device()].push_back(replicas++);
    for (const pb::DeviceInfo& idle : hello.idle_devices()) {
      gaps.push_back(fmt::format("{} on {}: --replicas left it without a replica", idle.device(),
                                 idle.host()));
    }
  }
  if (hellos.front().backend() == "cpu") {
    gaps.emplace_back(
        "GPUs, cuDNN, cuBLASLt and NCCL: the run used the CPU, and no GPU was tested");
  } else {
    gaps.emplace_back("Temperature, power, ECC counters and Xid events: not read");
    for (const auto& [device, sharers] : by_device) {
      if (sharers.size() == 1) continue;
      gaps.push_back(
          fmt::format("Links between GPUs: {} share {}, and are connected as if over a network",
                      name_replicas(sharers), device));
    }
  }
  if (replicas == 1) gaps.emplace_back("The all-reduce, and NCCL: there is only one replica");
  if (hosts.size() == 1) gaps.emplace_back("The network between hosts: there is only one host");
  gaps.emplace_back(
      "Errors that all replicas share: results are compared with each other, not with a reference");
  return gaps;
}

std::vector<std::string> gaps_of_trial(const pb::Workload& workload, const Graph& graph,
                                       const Schedule& schedule, const pb::Report& report) {
  const auto device_of = [&](std::uint32_t replica) {
    return report.replicas(static_cast<int>(replica)).device();
  };
  ReplicaIds alone;
  for (const ReplicaIds& members : schedule.classes()) {
    if (std::ranges::all_of(
            members, [&](std::uint32_t id) { return device_of(id) == device_of(members[0]); })) {
      alone.insert(alone.end(), members.begin(), members.end());
    }
  }
  std::ranges::sort(alone);

  std::vector<std::string> gaps;
  if (!alone.empty()) {
    const bool all = std::ssize(alone) == report.replicas_size();
    gaps.push_back(fmt::format(
        "Faults that repeat on one device: {} had no other like device to be compared with{}",
        name_replicas(alone), all ? "" : " in " + workload.name()));
  }
  if (report.replicas(0).backend() != "cpu") return gaps;
  if (graph.tf32)
    gaps.push_back(fmt::format("TF32 in {}: the CPU computes it as fp32", workload.name()));
  if (const std::optional<Misalignment> hazard = find_misalignment(graph)) {
    gaps.push_back(fmt::format("The unaligned {} in {}: only cuDNN faults on it", hazard->tensor,
                               workload.name()));
  }
  return gaps;
}

}  // namespace shakedown
