// What every rule needs to word a finding.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/finding_kinds.h"
#include "proto/replica.pb.h"
#include "workloads/graph/graph.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {

using ReplicaIds = std::vector<std::uint32_t>;
using Findings = std::vector<pb::Finding>;

// A replica of the run. In a trial its rank is its place among the members.
struct Member {
  std::uint32_t id = 0;
  std::string host;
  std::string device;
  std::optional<std::uint32_t> rail;  // Its place among all the replicas of its host.
};
using Members = std::vector<Member>;

inline bool is_gpu(const std::string& device) {
  return !device.empty() && !device.starts_with("cpu:");
}

ReplicaIds ids_of(const Members& members);

// One list for each host, in the order in which the hosts first appear.
std::vector<Members> by_host(const Members& members);

// Whether it is held against the hardware of its hosts, and not against their set-up or software.
inline bool blames_hardware(const pb::Finding& finding) {
  return !finding.hosts().empty() && finding.cause() != pb::Finding::ENVIRONMENT;
}

// Names them as culprits, and their hosts as at fault.
void accuse(pb::Finding& finding, const Members& culprits);
void add_host(pb::Finding& finding, const std::string& host);

// "node3 GPU 2" and "node3 mlx5_2:1" name a part for the people who service it.
std::string name_part(const pb::DeviceInfo& gpu);
void add_part(pb::Finding& finding, const std::string& part);

// From ranks in a trial to the run's numbers, with the culprits accused unless software is the
// cause.
pb::Finding place_in_run(pb::Finding finding, const Members& members);

// The rules rely on rising lists, whatever the order of the roles.
void sort_replicas(pb::Finding& finding);

void add_experiment(pb::Finding& finding, const std::string& change, const std::string& outcome);

// Sets the finding's step, and its layer and pass if that is a stage of the plan.
void locate(pb::Finding& finding, const PlannedWorkload& model, const pb::Position& position);

// The same, and the tensor, for what a probe reads. Silent corruption also gets its operation.
void locate_tensor(pb::Finding& finding, const PlannedWorkload& model, std::uint32_t step,
                   int probe);

// " in net.bn1, forward, step 0", or as much of it as the finding knows.
std::string place_of(const pb::Finding& finding);

// "0-3, 7", for sorted numbers; a run of fewer than `shortest` is spelt out.
std::string number_ranges(const std::vector<std::uint32_t>& numbers, std::size_t shortest = 4);

// "SM 7", "SMs 40, 41", "core 1".
std::string name_sms(const std::vector<std::uint32_t>& sms, bool on_gpu);

// "about 1 call in 1,000", "every call".
std::string describe_rate(double rate);

// "replica 2", "replicas 1, 2, 3".
std::string name_replicas(const ReplicaIds& replicas);

// "cudaErrorMisalignedAddress (716): misaligned address".
std::string quote_error(const pb::ReplicaError& error);

// The library of the error that stands for a worker's broken stream.
inline constexpr const char* kWorkerLibrary = "worker";

// UNCLASSIFIED for an error of this program itself.
pb::Finding::Kind classify(const pb::ReplicaError& error);

// With the kind's summary, disposition and action, and the error quoted.
pb::Finding start_finding(pb::Finding::Kind kind, const pb::ReplicaError& error = {});

}  // namespace shakedown
