// What is known of each rank of a watched job, and the words that its findings share.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/job.pb.h"

namespace shakedown {

// The name and the kind of a watched job, among a report's workloads.
inline constexpr const char* kJob = "job";

struct WatchedRank {
  pb::RankIdentity identity;
  std::string host;
  std::string device;  // Empty until it has used a GPU.
  pb::RankPulse pulse;
  std::chrono::milliseconds heard{};
  std::chrono::milliseconds progressed{};
  std::chrono::milliseconds moved{};  // When its stack last changed.
  std::uint32_t steps = 0;
  std::uint64_t checked_bytes = 0;
  std::optional<pb::RankFailure> failure;
  std::optional<pb::UnusedParameters> unused;
  std::optional<pb::RankEnding> ending;
  pb::PackedReplicas packed;
  std::string stopped;  // Why its checks have failed.
  bool leaving = false;
  bool is_lost = false;  // With its worker.
  // Whether these came after the job was told to end.
  bool failed_when_cancelled = false;
  bool ended_when_cancelled = false;

  bool is_over() const { return leaving || ending || is_lost; }
};

using WatchedRanks = std::map<std::uint32_t, WatchedRank>;

// "rank 2", "ranks 0, 1".
std::string name_ranks(const ReplicaIds& ranks);
// The same at the start of a sentence.
std::string name_ranks_first(const ReplicaIds& ranks);

// With the kind's defaults and the job as its workload.
pb::Finding start_job_finding(pb::Finding::Kind kind, std::string summary, std::string explanation,
                              std::string action);
// A fault of the program: it is not held against any host.
void blame_the_program(pb::Finding& finding);
// `updates` is how many steps have made their update. What follows one in the loop is part of it.
inline std::uint32_t loop_step(std::uint32_t updates, bool after_update) {
  return updates - (after_update && updates > 0 ? 1 : 0);
}
// Sets the step too.
void set_stack(pb::Finding& finding, const pb::Stack& stack, std::uint32_t updates);
void set_culprits(pb::Finding& finding, const ReplicaIds& ranks);
// All ranks that the finding does not name otherwise.
void add_bystanders(pb::Finding& finding, const WatchedRanks& ranks);

// "float16 [4, 64, 128, 128], strides [1048576, 1, 8192, 64], 8 bytes past a 256-byte boundary".
std::string describe_job_tensor(const pb::JobTensor& tensor);

}  // namespace shakedown
