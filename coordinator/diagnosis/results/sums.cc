#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "coordinator/diagnosis/results/round_checks.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr int kPhases = kStepsPerRound;

// The outputs of one bucket in every step of a round.
class Outputs {
 public:
  Outputs(const StepPlan& plan, const Schedule& schedule, const RoundRecord& record, int index)
      : schedule_(schedule),
        record_(record),
        index_(index),
        bucket_(plan.buckets[index]),
        group_(schedule.sharding().group(bucket_.peers)) {
    for (int phase = 0; phase < kPhases; ++phase) add_up(phase);
    if (!is_unanimous()) vote_on_digests();
  }

  const Bucket& bucket() const { return bucket_; }
  std::uint32_t replicas() const { return record_.facts.size(); }
  const pb::StepFacts::Bucket& at(std::uint32_t replica, int phase) const {
    return record_.facts[replica].steps(phase).buckets(index_);
  }

  ReplicaIds group_of(std::uint32_t replica) const {
    ReplicaIds members;
    for (std::uint32_t place = 0; place < group_.size; ++place)
      members.push_back(group_.member(replica, place));
    return members;
  }

  bool is_wrong(std::uint32_t replica, int phase) const {
    return !obeys_its_law(replica, phase) ||
           right_digests_[peers_in_value(replica, phase)] != at(replica, phase).output_digest();
  }

  // A wrong value that several hold was passed on by one of them, or by someone before them. One
  // that has only one receiver can have gone wrong anywhere on its way.
  ReplicaIds culprits(const ReplicaIds& group, int phase) const {
    ReplicaIds found = filtered(group, [&](std::uint32_t one) { return is_wrong(one, phase); });
    if (group.size() == 1) return found;
    if (bucket_.operation != Pass::all_reduce && bucket_.operation != Pass::all_gather) return {};
    // Only in an exact sum does a bad link in a ring spoil every output, and not just those behind
    // it.
    if (bucket_.operation == Pass::all_gather || bucket_.law == Bucket::Law::within_bound)
      return found.size() == 1 ? found : ReplicaIds();
    std::map<std::uint64_t, int> holders;
    for (const std::uint32_t replica : found) ++holders[at(replica, phase).output_digest()];
    // With no two outputs alike and none right, nothing shows what the receivers were sent.
    if (holders.size() == group.size()) return {};
    std::erase_if(found, [&](std::uint32_t replica) {
      return holders[at(replica, phase).output_digest()] > 1;
    });
    return found;
  }

 private:
  struct Checksums {
    std::uint32_t inputs = 0;
    std::uint32_t outputs = 0;
  };

  void add_up(int phase) {
    totals_.at(phase).resize(replicas());
    for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
      Checksums& total = totals_.at(phase)[group_.member(replica, 0)];
      total.inputs += at(replica, phase).input_checksum();
      total.outputs += at(replica, phase).output_checksum();
    }
  }

  // A linear checksum can miss two errors that cancel. The digests of the other outputs do not.
  bool is_unanimous() {
    right_digests_.resize(std::size_t{kPhases} * replicas());
    for (int phase = 0; phase < kPhases; ++phase) {
      for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
        std::optional<std::uint64_t>& first = right_digests_[peers_in_value(replica, phase)];
        if (!first) first = at(replica, phase).output_digest();
        if (first != at(replica, phase).output_digest()) return false;
      }
    }
    return true;
  }

  void vote_on_digests() {
    std::map<std::size_t, std::map<std::uint64_t, int>> counts;
    for (int phase = 0; phase < kPhases; ++phase) {
      for (std::uint32_t replica = 0; replica < replicas(); ++replica) {
        if (obeys_its_law(replica, phase))
          ++counts[peers_in_value(replica, phase)][at(replica, phase).output_digest()];
      }
    }
    std::ranges::fill(right_digests_, std::nullopt);
    const auto count = [](const auto& entry) { return entry.second; };
    for (const auto& [alike, digests] : counts) {
      const auto commonest = std::ranges::max_element(digests, {}, count);
      if (std::ranges::count(digests, commonest->second, count) == 1)
        right_digests_[alike] = commonest->first;
    }
  }

  bool obeys_its_law(std::uint32_t replica, int phase) const {
    const Checksums& total = totals_.at(phase)[group_.member(replica, 0)];
    switch (bucket_.law) {
      case Bucket::Law::sum_of_inputs: return at(replica, phase).output_checksum() == total.inputs;
      case Bucket::Law::same_total: return total.outputs == total.inputs;
      case Bucket::Law::within_bound: break;
    }
    return !at(replica, phase).beyond_bound();
  }

  // A number that the outputs share which must be equal.
  std::size_t peers_in_value(std::uint32_t replica, int phase) const {
    const std::uint32_t role = schedule_.shard(replica, record_.first_turn + phase);
    switch (bucket_.law) {
      case Bucket::Law::sum_of_inputs: return group_.member(role, 0);
      case Bucket::Law::same_total: return role;
      case Bucket::Law::within_bound: break;
    }
    return std::size_t{replicas()} * phase +
           (bucket_.operation == Pass::all_reduce ? group_.member(replica, 0) : replica);
  }

  const Schedule& schedule_;
  const RoundRecord& record_;
  int index_;
  const Bucket& bucket_;
  RankGroup group_;
  std::array<std::vector<Checksums>, kPhases> totals_;       // By the first replica of a group.
  std::vector<std::optional<std::uint64_t>> right_digests_;  // By peers_in_value.
};

// Both of these complete a finding that has its place.
Findings wrong_outputs(pb::Finding finding, const Outputs& outputs, int phase) {
  std::uint32_t first = 0;
  while (first < outputs.replicas() && !outputs.is_wrong(first, phase)) ++first;
  if (first == outputs.replicas()) return {};
  const ReplicaIds group = outputs.group_of(first);
  const ReplicaIds culprits = outputs.culprits(group, phase);
  const Pass operation = outputs.bucket().operation;
  const bool sums = operation == Pass::all_reduce || operation == Pass::reduce_scatter;
  finding.set_kind(F::COLLECTIVE_CORRUPTION);
  finding.set_summary((sums ? "A wrong sum" : "Wrong data") + place_of(finding));
  if (culprits.empty()) {
    finding.mutable_suspects()->Add(group.begin(), group.end());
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
  for (std::uint32_t replica = 0; replica < outputs.replicas(); ++replica) {
    if (!outputs.at(replica, phase).input_changed()) continue;
    pb::Finding& finding = findings.emplace_back(place);
    finding.set_kind(F::SILENT_CORRUPTION);
    finding.add_replicas(replica);
    finding.set_summary("Silent corruption" + place_of(finding));
    finding.set_action(
        "The data changed in this replica's memory while it was being sent. Keep its device out of "
        "service, and run again.");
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
      if (plan.buckets[bucket].peers != Participants::everyone ||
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

Findings judge_collectives(const PlannedWorkload& model, const Schedule& schedule,
                           const Segment& segment, std::span<const RoundRecord> runs) {
  for (const RoundRecord& record : runs) {
    if (all_sums_agree(model.plan, segment.buckets, record)) continue;
    const std::vector<Outputs> all = mapped(
        segment.buckets, [&](int bucket) { return Outputs(model.plan, schedule, record, bucket); });
    for (int phase = 0; phase < kPhases; ++phase) {
      for (const Outputs& outputs : all) {
        pb::Finding place;
        place.set_disposition(F::RETEST);
        locate_tensor(place, model, record.round * kStepsPerRound + phase,
                      outputs.bucket().input_checksum_after);
        Findings findings = changed_inputs(place, outputs, phase);
        if (findings.empty()) findings = wrong_outputs(place, outputs, phase);
        if (!findings.empty()) return findings;
      }
    }
  }
  return {};
}

std::optional<DigestPair> pair_in_sums(const StepPlan& plan, const Schedule& schedule,
                                       const RoundRecord& record, const pb::Finding& finding) {
  if (finding.replicas().empty()) return std::nullopt;
  const auto phase = static_cast<int>(finding.step() % kStepsPerRound);
  for (int index = 0; index < std::ssize(plan.buckets); ++index) {
    const Bucket& bucket = plan.buckets[index];
    if (bucket.operation != Pass::all_reduce || plan.tensors[bucket.input].name != finding.tensor())
      continue;
    const Outputs outputs(plan, schedule, record, index);
    const auto side = [&](std::uint32_t replica) {
      return DigestPair::Side{replica, static_cast<std::uint32_t>(phase),
                              outputs.at(replica, phase).output_digest()};
    };
    for (const std::uint32_t right : outputs.group_of(finding.replicas(0))) {
      if (!outputs.is_wrong(right, phase))
        return DigestPair{bucket.output_digest, side(finding.replicas(0)), side(right)};
    }
  }
  return std::nullopt;
}

}  // namespace shakedown
