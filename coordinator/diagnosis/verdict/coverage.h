// What a run did not check, for the report's not_covered.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/hardware/paths.h"
#include "coordinator/diagnosis/results/schedule.h"
#include "proto/control.pb.h"

namespace shakedown {

// What no workload could check on these workers.
std::vector<std::string> gaps_of_workers(std::span<const pb::Hello> hellos, const Members& members);

// What these GPUs can do and none of these workloads does.
std::vector<std::string> gaps_of_suite(const std::vector<pb::Workload>& workloads,
                                       const Members& members, const Topology& topology);

// The members whose class has no second device.
ReplicaIds without_a_peer(const Schedule& schedule, const Members& members);

// What a device lacks for a workload, as in "fp8", if anything. A model is held to this only if it
// is to be fitted: otherwise the library's own error is what its user wants to see.
std::optional<std::string> find_lack(const pb::Workload& workload, const pb::DeviceInfo& device);

// What befell the run's replicas in one workload.
struct Coverage {
  std::size_t replicas = 0;
  bool on_cpu = false;
  std::size_t groups = 0;
  std::set<std::uint32_t> without_a_peer;
  std::set<std::uint32_t> untimed;
  std::set<std::uint32_t> unfinished;
  std::set<std::uint32_t> lone;
  std::uint64_t pairs = 0;  // Within its groups, and how many of them swapped data.
  std::uint64_t timed_pairs = 0;
  std::set<std::uint32_t> relayed;
  std::set<std::uint32_t> with_untimed_ports;
};

// The kernels and collectives of its model that a workload does not run.
std::vector<std::string> find_omissions(const pb::Workload& workload);

// Why the workload cannot pass, however well it runs: its model would fail under DDP, or has
// kernels or collectives that it does not run.
std::vector<std::string> find_doubts(const pb::Workload& workload);

// Why a pass on that many replicas does not clear the model that the workload stands for.
std::vector<std::string> find_differences(const pb::Workload& workload, const Graph& graph,
                                          std::size_t replicas);

std::vector<std::string> gaps_of_workload(const pb::Workload& workload, const Graph& graph,
                                          const Coverage& coverage);

// Of a trial of a model. `refitted` is what it changed so that the model fits its replicas.
std::vector<std::string> gaps_of_sharding(const std::string& workload, const Graph& graph,
                                          const Sharding& sharding, const std::string& refitted);

}  // namespace shakedown
