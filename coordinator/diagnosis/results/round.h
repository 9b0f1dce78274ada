// Judges a round, one segment of the plan after another, until one is wrong. A bad GPU spoils the
// sum everywhere, so the later checks mean something only if the earlier ones agree.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/results/schedule.h"

namespace shakedown {

// One run of a round on all replicas.
struct RoundRecord {
  std::uint32_t round = 0;
  std::uint32_t first_turn = 0;       // Of the schedule. A replay starts at another.
  std::vector<pb::RoundFacts> facts;  // By replica; each has kStepsPerRound steps.
  std::map<std::uint32_t, pb::RoundDigests>
      digests;  // Of the replicas that were asked and answered.
};

// The replicas whose digests of single tensors would show where the runs of a round disagree.
ReplicaIds disputants(const PlannedWorkload& model, const Schedule& schedule,
                      std::span<const RoundRecord> runs);

// Empty if all agrees. Without a disputant's digests, a finding has no layer.
Findings judge_round(const PlannedWorkload& model, const Schedule& schedule,
                     std::span<const RoundRecord> runs);

// Two computations of a tensor in one run of a round, and the digests that they gave.
struct DigestPair {
  struct Side {
    std::uint32_t replica = 0;
    std::uint32_t phase = 0;
    std::uint64_t digest = 0;
  };

  int probe = 0;
  Side wrong;  // Of a tie, either.
  Side right;
};

// Where to look for the wrong element of one of that run's findings.
std::optional<DigestPair> find_digest_pair(const PlannedWorkload& model, const Schedule& schedule,
                                           const RoundRecord& record, const pb::Finding& finding);

// For each parameter, the power of two that takes its gradient to fixed point. It comes from the
// median of the replicas' largest gradients, so that one faulty replica cannot spoil it.
std::vector<double> agree_on_scales(std::span<const pb::Prepared> warm_ups);

// Why a round's agreement proves nothing, if so: zeros and NaNs agree whatever the hardware does.
std::optional<std::string> find_vacuous_step(const RoundRecord& record);

}  // namespace shakedown
