// How a sharded model is laid out on a trial's members, and whether it fits them.
#pragma once

#include "coordinator/fleet/fleet.h"
#include "coordinator/trial/trial_spec.h"

namespace shakedown {

// How many of them in a row are on each host.
std::vector<std::uint32_t> count_by_host(const Members& members);

// Of one replica, if any of them is on a GPU.
std::optional<std::uint64_t> least_memory(const Fleet& fleet, const Members& members);

pb::Sharding to_message(const Sharding& sharding);

// Sets the sharding. Fewer replicas have larger shards, so where the workload was meant for more
// and no longer fits, the trial gets a smaller model of its own.
TrialSpec shard_for_members(const Fleet& fleet, TrialSpec spec);

}  // namespace shakedown
