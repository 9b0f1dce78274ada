#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "coordinator/diagnosis/results/round_checks.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr int kPhases = kStepsPerRound;

// One group's outputs of one bucket in every step of a round.
class Outputs {
 public:
  Outputs(const RoundRecord& record, int bucket, Bucket::Law law, ReplicaIds group)
      : record_(record), bucket_(bucket), group_(std::move(group)) {
    switch (law) {
      case Bucket::Law::sum_of_inputs: check_sums(); break;
    }
  }

  int bucket() const { return bucket_; }
  const ReplicaIds& group() const { return group_; }
  const ReplicaIds& wrong(int phase) const { return wrong_.at(phase); }
  const pb::StepFacts::Bucket& at(std::uint32_t replica, int phase) const {
    return record_.facts[replica].steps(phase).buckets(bucket_);
  }

  // A wrong value that several hold was passed on by one of them, or by someone before them.
  ReplicaIds culprits(int phase) const {
    std::map<std::uint64_t, int> holders;
    ReplicaIds found = wrong(phase);
    for (const std::uint32_t replica : found) ++holders[at(replica, phase).output_digest()];
    // With no two outputs alike and none right, nothing shows what the receivers were sent.
    if (holders.size() == group_.size() && group_.size() > 1) return {};
    std::erase_if(found, [&](std::uint32_t replica) {
      return holders[at(replica, phase).output_digest()] > 1;
    });
    return found;
  }

 private:
  void check_sums() {
    std::array<std::uint32_t, kPhases> sums{};
    const auto adds_up = [&](std::uint32_t replica, int phase) {
      return at(replica, phase).output_checksum() == sums.at(phase);
    };
    // A linear checksum can miss two errors that cancel. The digests of the other outputs do not.
    std::map<std::uint64_t, int> counts;
    for (int phase = 0; phase < kPhases; ++phase) {
      for (const std::uint32_t replica : group_)
        sums.at(phase) += at(replica, phase).input_checksum();
      for (const std::uint32_t replica : group_) {
        if (adds_up(replica, phase)) ++counts[at(replica, phase).output_digest()];
      }
    }
    const auto commonest =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    for (int phase = 0; phase < kPhases; ++phase) {
      for (const std::uint32_t replica : group_) {
        if (!adds_up(replica, phase) || at(replica, phase).output_digest() != commonest->first)
          wrong_.at(phase).push_back(replica);
      }
    }
  }

  const RoundRecord& record_;
  int bucket_;
  ReplicaIds group_;
  std::array<ReplicaIds, kPhases> wrong_;
};

// Adds those of each group that runs the bucket's collective.
void add_outputs(const StepPlan& plan, const RoundRecord& record, int bucket,
                 std::vector<Outputs>& all) {
  ReplicaIds everyone(record.facts.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  switch (plan.buckets[bucket].group) {
    case Bucket::Group::all_replicas:
      all.emplace_back(record, bucket, plan.buckets[bucket].law, everyone);
      break;
  }
}

// Both of these complete a finding that has its place.
Findings wrong_sums(pb::Finding finding, const Outputs& outputs, int phase) {
  if (outputs.wrong(phase).empty()) return {};
  const ReplicaIds culprits = outputs.culprits(phase);
  finding.set_kind(F::COLLECTIVE_CORRUPTION);
  finding.set_summary("A wrong sum" + place_of(finding));
  if (culprits.empty()) {
    finding.mutable_suspects()->Add(outputs.group().begin(), outputs.group().end());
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

Findings changed_inputs(const pb::Finding& place, const Outputs& outputs, int phase) {
  Findings findings;
  for (const std::uint32_t replica : outputs.group()) {
    if (!outputs.at(replica, phase).input_changed()) continue;
    pb::Finding& finding = findings.emplace_back(place);
    finding.set_kind(F::SILENT_CORRUPTION);
    finding.add_replicas(replica);
    finding.set_summary("Silent corruption" + place_of(finding));
    finding.set_action(
        "The gradients changed in this replica's memory while they were being summed. Keep its "
        "device out of service, and run again.");
  }
  return findings;
}

// The usual case, in one pass over the facts: all are sums over everyone, alike, and add up.
bool all_sums_agree(const StepPlan& plan, const std::vector<int>& buckets,
                    const RoundRecord& record) {
  const pb::RoundFacts& first = record.facts[0];
  std::vector<std::uint32_t> missing;  // From each output's checksum, by phase and then bucket.
  for (int phase = 0; phase < kPhases; ++phase) {
    for (const int bucket : buckets) {
      if (plan.buckets[bucket].group != Bucket::Group::all_replicas ||
          plan.buckets[bucket].law != Bucket::Law::sum_of_inputs)
        return false;
      missing.push_back(first.steps(phase).buckets(bucket).output_checksum());
    }
  }
  for (const pb::RoundFacts& facts : record.facts) {
    for (int phase = 0, i = 0; phase < kPhases; ++phase) {
      for (const int bucket : buckets) {
        const pb::StepFacts::Bucket& own = facts.steps(phase).buckets(bucket);
        if (own.input_changed() ||
            own.output_checksum() != first.steps(phase).buckets(bucket).output_checksum() ||
            own.output_digest() != first.steps(0).buckets(bucket).output_digest())
          return false;
        missing[i++] -= own.input_checksum();
      }
    }
  }
  return std::ranges::count(missing, 0U) == std::ssize(missing);
}

}  // namespace

Findings judge_collectives(const PlannedWorkload& model, const Segment& segment,
                           std::span<const RoundRecord> runs) {
  for (const RoundRecord& record : runs) {
    if (all_sums_agree(model.plan, segment.buckets, record)) continue;
    std::vector<Outputs> all;
    for (const int bucket : segment.buckets) add_outputs(model.plan, record, bucket, all);
    for (int phase = 0; phase < kPhases; ++phase) {
      for (const Outputs& outputs : all) {
        pb::Finding place;
        place.set_disposition(F::RETEST);
        locate_tensor(place, model, record.round * kStepsPerRound + phase,
                      model.plan.buckets[outputs.bucket()].input_checksum_after);
        Findings findings = changed_inputs(place, outputs, phase);
        if (findings.empty()) findings = wrong_sums(place, outputs, phase);
        if (!findings.empty()) return findings;
      }
    }
  }
  return {};
}

std::optional<DigestPair> pair_in_sums(const StepPlan& plan, const RoundRecord& record,
                                       const pb::Finding& finding) {
  if (finding.replicas().empty()) return std::nullopt;
  const auto phase = static_cast<int>(finding.step() % kStepsPerRound);
  std::vector<Outputs> all;
  for (int bucket = 0; bucket < std::ssize(plan.buckets); ++bucket) {
    if (plan.tensors[plan.buckets[bucket].input].name == finding.tensor())
      add_outputs(plan, record, bucket, all);
  }
  for (const Outputs& outputs : all) {
    if (!contains(outputs.group(), finding.replicas(0))) continue;
    const auto side = [&](std::uint32_t replica) {
      return DigestPair::Side{replica, static_cast<std::uint32_t>(phase),
                              outputs.at(replica, phase).output_digest()};
    };
    for (const std::uint32_t right : outputs.group()) {
      if (!std::ranges::binary_search(outputs.wrong(phase), right))
        return DigestPair{plan.buckets[outputs.bucket()].output_digest, side(finding.replicas(0)),
                          side(right)};
    }
  }
  return std::nullopt;
}

}  // namespace shakedown
