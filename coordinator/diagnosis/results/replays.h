// What replays of a bad round, and the fp64 reference, add to its findings. All numbers are ranks.
#pragma once

#include <optional>
#include <span>

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// `runs` are the bad run and then its replays, which can break its ties. A culprit that is wrong
// again has a faulty device. If all are, the library does not repeat its results.
Findings judge_replays(const PlannedWorkload& model, const Schedule& schedule,
                       std::span<const RoundRecord> runs, Findings findings);

// Gives a finding the cause of a fault that has come back on the same device.
void blame_device(pb::Finding& finding);
// And that of one that has not.
void blame_chance(pb::Finding& finding);
void blame_library(pb::Finding& finding, const PlannedWorkload& model, const std::string& why);

pb::Evidence make_evidence(DType type, std::uint64_t element, std::uint64_t expected_bits,
                           std::uint64_t actual_bits);

// The first block in which two held tensors differ, and then its first differing element.
std::optional<std::uint32_t> find_block(const pb::Inspection& wrong, const pb::Inspection& right);
std::optional<pb::Evidence> find_element(DType type, std::uint32_t block,
                                         const pb::Inspection& wrong, const pb::Inspection& right);

// Decides a tie of two, whose evidence is that of `pair`, if the reference rejects just one side.
void settle_by_reference(pb::Finding& tie, std::uint32_t round, const DigestPair& pair,
                         const pb::Comparison& wrong, const pb::Comparison& right);

// From the warm-ups of replicas whose votes agree, and so of errors that a whole class shares or
// that did not repeat.
Findings judge_warm_ups(const PlannedWorkload& model, const Schedule& schedule,
                        const Members& members, std::span<const pb::Prepared> warm_ups);

}  // namespace shakedown
