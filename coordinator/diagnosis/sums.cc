#include "coordinator/diagnosis/sums.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "coordinator/diagnosis/vote.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr int kPhases = kStepsPerRound;

// Every replica's output of one bucket in every step of a round.
class Outputs {
 public:
  Outputs(const RoundRecord& record, int bucket)
      : record_(record), bucket_(bucket), expected_(kPhases) {
    for (int phase = 0; phase < kPhases; ++phase) {
      for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
        expected_[phase] += at(replica, phase).input_checksum();
      }
    }
    // A linear checksum can miss two errors that cancel. The digests of the other outputs do not.
    std::map<std::uint64_t, int> counts;
    for (int phase = 0; phase < kPhases; ++phase) {
      for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
        if (adds_up(replica, phase)) ++counts[at(replica, phase).output_digest()];
      }
    }
    const auto commonest =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    if (commonest != counts.end()) right_digest_ = commonest->first;
  }

  ReplicaIds wrong(int phase) const {
    ReplicaIds found;
    for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
      if (!adds_up(replica, phase) || at(replica, phase).output_digest() != right_digest_)
        found.push_back(replica);
    }
    return found;
  }

  // When every output is wrong, only a receiver that also differs from the rest is named.
  ReplicaIds culprits(int phase) const {
    ReplicaIds found = wrong(phase);
    if (found.size() < replicas() || replicas() == 1) return found;
    std::vector<Ballot> ballots;
    for (const std::uint32_t replica : found)
      ballots.push_back({replica, at(replica, phase).output_digest()});
    found.clear();
    for (const std::size_t index : vote(ballots).outvoted) found.push_back(ballots[index].replica);
    return found;
  }

 private:
  std::uint32_t replicas() const { return record_.facts.size(); }
  const pb::StepFacts::Bucket& at(std::uint32_t replica, int phase) const {
    return record_.facts[replica].steps(phase).buckets(bucket_);
  }
  bool adds_up(std::uint32_t replica, int phase) const {
    return at(replica, phase).output_checksum() == expected_[phase];
  }

  const RoundRecord& record_;
  int bucket_;
  std::vector<std::uint32_t> expected_;
  std::optional<std::uint64_t> right_digest_;
};

pb::Finding wrong_sum(std::uint32_t step, int bucket, const ReplicaIds& culprits) {
  pb::Finding finding;
  finding.set_kind(pb::Finding::COLLECTIVE_CORRUPTION);
  finding.set_disposition(pb::Finding::RETEST);
  finding.mutable_replicas()->Add(culprits.begin(), culprits.end());
  finding.set_step(step);
  finding.set_pass(pb::Finding::ALL_REDUCE);
  finding.set_tensor(fmt::format("bucket {}", bucket));
  finding.set_summary("A wrong sum" + place_of(finding));
  finding.set_action(
      culprits.empty()
          ? "Every input was right and every replica got a wrong sum, so a link or a sender "
            "changed data on the way. Run again on each half of the hosts to find which."
          : "Every input was right, so the data changed on its way to this receiver. Check its "
            "links, and run again.");
  return finding;
}

}  // namespace

Findings judge_sums(const RoundRecord& record) {
  std::vector<Outputs> buckets;
  const int count = record.facts[0].steps(0).buckets_size();
  buckets.reserve(count);
  for (int bucket = 0; bucket < count; ++bucket) buckets.emplace_back(record, bucket);
  for (int phase = 0; phase < kPhases; ++phase) {
    for (int bucket = 0; bucket < count; ++bucket) {
      if (buckets[bucket].wrong(phase).empty()) continue;
      return {wrong_sum(record.round * kStepsPerRound + phase, bucket,
                        buckets[bucket].culprits(phase))};
    }
  }
  return {};
}

}  // namespace shakedown
