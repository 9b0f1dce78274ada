#include "coordinator/diagnosis/results/sums.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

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

  // A wrong value that several hold was passed on by one of them, or by someone before them.
  ReplicaIds culprits(int phase) const {
    std::map<std::uint64_t, int> holders;
    ReplicaIds found = wrong(phase);
    for (const std::uint32_t replica : found) ++holders[at(replica, phase).output_digest()];
    // With no two outputs alike and none right, nothing shows what the receivers were sent.
    if (holders.size() == replicas() && replicas() > 1) return {};
    std::erase_if(found, [&](std::uint32_t replica) {
      return holders[at(replica, phase).output_digest()] > 1;
    });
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

pb::Finding about_bucket(pb::Finding::Kind kind, std::uint32_t step, int bucket) {
  pb::Finding finding;
  finding.set_kind(kind);
  finding.set_disposition(pb::Finding::RETEST);
  finding.set_step(step);
  finding.set_pass(pb::Finding::ALL_REDUCE);
  finding.set_tensor(fmt::format("bucket {}", bucket));
  return finding;
}

Findings wrong_sums(const RoundRecord& record, int phase, int bucket, const ReplicaIds& culprits) {
  pb::Finding finding = about_bucket(pb::Finding::COLLECTIVE_CORRUPTION,
                                     record.round * kStepsPerRound + phase, bucket);
  finding.set_summary("A wrong sum" + place_of(finding));
  if (culprits.empty()) {
    for (std::uint32_t replica = 0; replica < record.facts.size(); ++replica)
      finding.add_suspects(replica);
    finding.set_action(
        "Every input was right, so a link or a sender changed data on the way. Run again with "
        "smaller groups (--set groups=pairs) to find which.");
    return {finding};
  }
  finding.set_action(
      "Every input was right, so the data changed on its way to this receiver. Check its links, "
      "and run again.");
  Findings findings;
  for (const std::uint32_t culprit : culprits) findings.emplace_back(finding).add_replicas(culprit);
  return findings;
}

Findings changed_inputs(const RoundRecord& record, int phase, int bucket) {
  Findings findings;
  for (std::uint32_t replica = 0; replica < record.facts.size(); ++replica) {
    if (!record.facts[replica].steps(phase).buckets(bucket).input_changed()) continue;
    pb::Finding& finding = findings.emplace_back(about_bucket(
        pb::Finding::SILENT_CORRUPTION, record.round * kStepsPerRound + phase, bucket));
    finding.add_replicas(replica);
    finding.set_summary("Silent corruption" + place_of(finding));
    finding.set_action(
        "The gradients changed in this replica's memory while they were being summed. Keep its "
        "device out of service, and run again.");
  }
  return findings;
}

// The usual case, in one pass over the facts: every output of a bucket is alike, and adds up.
bool all_sums_agree(const RoundRecord& record) {
  const pb::RoundFacts& first = record.facts[0];
  const int count = first.steps(0).buckets_size();
  std::vector<std::uint32_t> sums(static_cast<std::size_t>(kPhases) * count);
  for (const pb::RoundFacts& facts : record.facts) {
    for (int i = 0; i < kPhases * count; ++i) {
      const pb::StepFacts::Bucket& own = facts.steps(i / count).buckets(i % count);
      if (own.input_changed() ||
          own.output_checksum() != first.steps(i / count).buckets(i % count).output_checksum() ||
          own.output_digest() != first.steps(0).buckets(i % count).output_digest())
        return false;
      sums[i] += own.input_checksum();
    }
  }
  for (int i = 0; i < kPhases * count; ++i) {
    if (sums[i] != first.steps(i / count).buckets(i % count).output_checksum()) return false;
  }
  return true;
}

}  // namespace

Findings judge_sums(const RoundRecord& record) {
  if (all_sums_agree(record)) return {};
  std::vector<Outputs> buckets;
  const int count = record.facts[0].steps(0).buckets_size();
  buckets.reserve(count);
  for (int bucket = 0; bucket < count; ++bucket) buckets.emplace_back(record, bucket);
  for (int phase = 0; phase < kPhases; ++phase) {
    for (int bucket = 0; bucket < count; ++bucket) {
      if (Findings changed = changed_inputs(record, phase, bucket); !changed.empty())
        return changed;
      if (!buckets[bucket].wrong(phase).empty())
        return wrong_sums(record, phase, bucket, buckets[bucket].culprits(phase));
    }
  }
  return {};
}

std::optional<std::uint32_t> find_right_sum(const RoundRecord& record, int phase, int bucket) {
  const ReplicaIds wrong = Outputs(record, bucket).wrong(phase);
  for (std::uint32_t replica = 0; replica < record.facts.size(); ++replica) {
    if (!std::ranges::binary_search(wrong, replica)) return replica;
  }
  return std::nullopt;
}

}  // namespace shakedown
