#include "coordinator/trial/trial_sharding.h"

namespace shakedown {

std::vector<std::uint32_t> count_by_host(const Members& members) {
  std::vector<std::uint32_t> counts;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    if (rank == 0 || members[rank].host != members[rank - 1].host) counts.push_back(0);
    ++counts.back();
  }
  return counts;
}

std::optional<std::uint64_t> least_memory(const Fleet& fleet, const Members& members) {
  std::optional<std::uint64_t> least;
  for (const Member& member : members) {
    const pb::DeviceInfo& device = fleet.hardware().devices().at(member.device).info;
    if (!device.has_memory_bytes()) continue;
    const std::uint64_t own = device.memory_bytes() / fleet.replica(member.id).beside_on_device;
    least = std::min(least.value_or(own), own);
  }
  return least;
}

pb::Sharding to_message(const Sharding& sharding) {
  pb::Sharding message;
  message.set_replicas(sharding.replicas);
  message.set_shards(sharding.shards);
  message.set_experts(sharding.experts);
  message.set_host(sharding.host);
  return message;
}

TrialSpec shard_for_members(const Fleet& fleet, TrialSpec spec) {
  const bool is_sharded = spec.model->graph.is_sharded();
  // An operation is repeated with the shards, and so with the sizes, that it had.
  if (is_sharded && spec.repeats != nullptr) return spec;
  const std::vector<std::uint32_t> hosts = count_by_host(spec.members);
  if (is_sharded && (spec.workload->fit() || spec.members.size() < spec.planned_for)) {
    pb::Workload workload = *spec.workload;
    const std::optional<std::uint64_t> memory = least_memory(fleet, spec.members);
    if (const std::string changes = memory ? fit(workload, *memory, hosts) : ""; !changes.empty()) {
      spec.refitted = {std::make_shared<const PlannedWorkload>(workload), changes};
      spec.model = spec.refitted.model.get();
      spec.workload = &spec.model->spec;
    }
  }
  spec.sharding = choose_sharding(spec.model->graph, hosts);
  return spec;
}

}  // namespace shakedown
