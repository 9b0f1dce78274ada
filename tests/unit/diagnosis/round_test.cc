#include "coordinator/diagnosis/results/round.h"

#include <gmock/gmock.h>

#include <set>

#include "base/mix.h"
#include "proto/protocol.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kEveryStep = -1;

// The facts of round 1 (steps 3 to 5) on replicas that exist only as numbers.
class FakeRound {
 public:
  explicit FakeRound(std::uint32_t replicas) : FakeRound(std::vector<Schedule::Member>(replicas)) {}
  explicit FakeRound(const std::vector<Schedule::Member>& members)
      : schedule_(members), replicas_(members.size()) {}

  // Spoils a tensor of one replica, and all that it computes afterwards.
  FakeRound& spoil(std::uint32_t replica, int phase, const std::string& layer, Action action) {
    const auto stage = std::ranges::find_if(model_.plan.stages, [&](const Stage& one) {
      return one.action == action && model_.graph.nodes[one.node].name == layer;
    });
    spoilt_.push_back({replica, phase, stage->first_probe});
    return *this;
  }

  // Gives the probes of one layer's stage to another group, as a sharded plan would.
  FakeRound& regroup(const std::string& layer, Action action, ComparisonGroup group) {
    for (Probe& probe : model_.plan.probes) {
      const Stage& stage = model_.plan.stages[probe.stage];
      if (stage.action == action && model_.graph.nodes[stage.node].name == layer)
        probe.group = group;
    }
    model_.segments = find_segments(model_.plan);
    return *this;
  }

  RoundRecord record(std::uint32_t first_turn = 0) const {
    RoundRecord made{1, first_turn, std::vector<pb::RoundFacts>(replicas_)};
    for (std::uint32_t replica = 0; replica < replicas_; ++replica) {
      for (std::uint32_t phase = 0; phase < kStepsPerRound; ++phase) add_step(made, replica, phase);
    }
    return made;
  }

  // Sees the digests of the disputants only, as the coordinator does.
  std::vector<std::string> judge(std::vector<RoundRecord> runs) const {
    const ReplicaIds asked = disputants(model_, schedule_, runs);
    for (RoundRecord& run : runs) {
      std::erase_if(run.digests, [&](const auto& entry) {
        return !std::ranges::binary_search(asked, entry.first);
      });
    }
    std::vector<std::string> lines;
    for (const pb::Finding& finding : judge_round(model_, schedule_, runs)) {
      const auto& named = finding.suspects().empty() ? finding.replicas() : finding.suspects();
      lines.push_back(pb::Finding::Kind_Name(finding.kind()) +
                      (finding.suspects().empty() ? " [" : " maybe [") +
                      number_ranges({named.begin(), named.end()}) + "]" + place_of(finding));
    }
    return lines;
  }
  std::vector<std::string> judge() const { return judge({record()}); }

 private:
  struct Spoilt {
    std::uint32_t replica;
    int phase;
    int probe;
  };

  void add_step(RoundRecord& made, std::uint32_t replica, std::uint32_t phase) const {
    const std::uint32_t shard = schedule_.shard(replica, made.first_turn + phase);
    pb::StepFacts& step = *made.facts[replica].add_steps();
    pb::RoundDigests::Step& digests = *made.digests[replica].add_steps();
    std::uint64_t error = 0;
    for (int probe = 0; probe < std::ssize(model_.plan.probes); ++probe) {
      for (const Spoilt& fault : spoilt_) {
        const bool now = fault.phase == kEveryStep ||
                         (fault.phase == static_cast<int>(phase) && made.first_turn == 0);
        if (now && fault.replica == replica && fault.probe == probe) error = derive(error, replica);
      }
      const bool local = model_.plan.probes[probe].group == ComparisonGroup::same_shard;
      digests.add_probes(derive(error, probe, local ? shard : 0));
    }
    const std::vector<std::uint64_t> all(digests.probes().begin(), digests.probes().end());
    step.set_local(combine_digests(model_.plan, ComparisonGroup::same_shard, all));
    step.set_shared(combine_digests(model_.plan, ComparisonGroup::all_replicas, all));
    pb::StepFacts::Bucket& bucket = *step.add_buckets();
    bucket.set_input_checksum(0x90000000 + shard);
    bucket.set_output_checksum(0x90000000 * replicas_ + replicas_ * (replicas_ - 1) / 2);
    bucket.set_output_digest(42);
    step.set_nonzero_gradients(1);
  }

  PlannedWorkload model_{library_train("mlp")};
  Schedule schedule_;
  std::uint32_t replicas_;
  std::vector<Spoilt> spoilt_;
};

pb::StepFacts::Bucket& bucket_of(RoundRecord& record, int replica, int phase) {
  return *record.facts[replica].mutable_steps(phase)->mutable_buckets(0);
}

TEST(Round, OfHealthyReplicasHasNoFinding) {
  for (const std::uint32_t replicas : {1, 2, 3, 4, 7, 100})
    EXPECT_THAT(FakeRound(replicas).judge(), IsEmpty()) << replicas;
}

TEST(Round, NamesAOneTimeFaultWhereverItStrikes) {
  for (const std::uint32_t replicas : {1, 2, 3, 4, 7}) {
    for (std::uint32_t replica = 0; replica < replicas; ++replica) {
      for (const int phase : {0, 1, 2}) {
        const FakeRound round = FakeRound(replicas).spoil(replica, phase, "fc2", Action::backward);
        const bool needs_replay = replicas == 2 && phase == 1;
        EXPECT_THAT(needs_replay ? round.judge({round.record(), round.record(1)}) : round.judge(),
                    ElementsAre("SILENT_CORRUPTION [" + std::to_string(replica) +
                                "] in fc2, backward, step " + std::to_string(3 + phase)));
      }
    }
  }
}

TEST(Round, NamesOneReplicaAmongTenThousand) {
  EXPECT_THAT(FakeRound(10'000).spoil(4711, 2, "relu", Action::forward).judge(),
              ElementsAre("SILENT_CORRUPTION [4711] in relu, forward, step 5"));
}

TEST(Round, CountsDevicesAndNotCopies) {
  const FakeRound two = FakeRound(2).spoil(0, kEveryStep, "fc1", Action::forward);
  EXPECT_THAT(two.judge(), ElementsAre("SILENT_CORRUPTION maybe [0, 1] in fc1, forward"));
  EXPECT_THAT(two.judge({two.record(), two.record(1)}),
              ElementsAre("SILENT_CORRUPTION maybe [0, 1] in fc1, forward"));
  EXPECT_THAT(FakeRound(3).spoil(0, kEveryStep, "fc1", Action::forward).judge(),
              ElementsAre("SILENT_CORRUPTION [0] in fc1, forward, step 3"));
}

TEST(Round, TellsTwoFaultsInOneShardApart) {
  // Replica 1 has shard 1 in the first step, and replica 0 has it in the second.
  const FakeRound round =
      FakeRound(3).spoil(1, 0, "fc1", Action::forward).spoil(0, 1, "fc3", Action::forward);
  EXPECT_THAT(round.judge({round.record(), round.record(1)}),
              ElementsAre("SILENT_CORRUPTION [0] in fc3, forward, step 4",
                          "SILENT_CORRUPTION [1] in fc1, forward, step 3"));
}

TEST(Round, NamesAFaultInTheOptimizer) {
  for (const std::uint32_t replicas : {2, 5}) {
    EXPECT_THAT(FakeRound(replicas).spoil(1, 1, "fc3", Action::update).judge(),
                ElementsAre("SILENT_CORRUPTION [1] in fc3, optimizer, step 4"));
  }
}

TEST(Round, ComparesOnlyWithinAClass) {
  const std::vector<Schedule::Member> members = {
      {"old", "a"}, {"new", "a"}, {"new", "a"}, {"new", "a"}};
  EXPECT_THAT(FakeRound(members).spoil(0, kEveryStep, "fc1", Action::forward).judge(), IsEmpty());
  EXPECT_THAT(FakeRound(members).spoil(0, 1, "fc1", Action::forward).judge(),
              ElementsAre("SILENT_CORRUPTION [0] in fc1, forward, step 4"));
}

TEST(Round, StillNamesTheReplicaWhenItsDigestsAreLost) {
  const FakeRound round = FakeRound(3).spoil(2, 0, "fc1", Action::forward);
  RoundRecord record = round.record();
  record.digests.erase(2);
  EXPECT_THAT(round.judge({record}), ElementsAre("SILENT_CORRUPTION [2] in step 3"));
}

TEST(Round, OfAModelHasItsShardThenItsSumsThenItsUpdate) {
  const PlannedWorkload model(library_train("resnet34"));
  ASSERT_EQ(model.segments.size(), 3);
  EXPECT_EQ(model.segments[0].group, ComparisonGroup::same_shard);
  EXPECT_EQ(model.segments[1].buckets.size(), model.plan.buckets.size());
  EXPECT_EQ(model.segments[2].group, ComparisonGroup::all_replicas);
  // Each probe is compared, or is one of the three that a bucket's law reads after its collective.
  EXPECT_EQ(model.segments[0].probes.size() + 3 * model.plan.buckets.size() +
                model.segments[2].probes.size(),
            model.plan.probes.size());
}

TEST(Round, IsJudgedInTheOrderOfItsStagesWhenTheGroupsTakeTurns) {
  const auto fake = [] {
    return FakeRound(4)
        .regroup("fc1", Action::generate, ComparisonGroup::all_replicas)
        .regroup("fc1", Action::update, ComparisonGroup::same_shard);
  };
  EXPECT_THAT(fake().judge(), IsEmpty());
  // It spoils both groups, and shows first in the one that comes second in a plain model.
  EXPECT_THAT(fake().spoil(2, 1, "fc1", Action::generate).judge(),
              ElementsAre(AllOf(HasSubstr("SILENT_CORRUPTION [2]"), HasSubstr("fc1"))));
  EXPECT_THAT(fake().spoil(2, 1, "fc2", Action::forward).judge(),
              ElementsAre(AllOf(HasSubstr("SILENT_CORRUPTION [2]"), HasSubstr("fc2"))));
  // A wrong sum spoils what follows it, but is the link's fault.
  FakeRound after = fake().spoil(1, 0, "fc1", Action::update);
  RoundRecord record = after.record();
  bucket_of(record, 1, 0).set_output_digest(43);
  EXPECT_THAT(after.judge({record}), ElementsAre(HasSubstr("COLLECTIVE_CORRUPTION [1]")));
}

TEST(Sums, NameAReceiverWhoseOutputDiffers) {
  const FakeRound round(4);
  RoundRecord record = round.record();
  bucket_of(record, 2, 1).set_output_digest(43);  // Two errors that cancel in the checksum.
  record.facts[2].mutable_steps(1)->set_shared(1);
  EXPECT_THAT(round.judge({record}),
              ElementsAre("COLLECTIVE_CORRUPTION [2] in the all-reduce, step 4"));
  record = round.record();
  for (const int phase : {0, 1, 2}) {
    bucket_of(record, 3, phase).set_output_checksum(1);
    bucket_of(record, 3, phase).set_output_digest(43);
  }
  EXPECT_THAT(round.judge({record}),
              ElementsAre("COLLECTIVE_CORRUPTION [3] in the all-reduce, step 3"));
}

TEST(Sums, ThatAreEqualButWrongNameNobody) {
  const FakeRound round(3);
  RoundRecord record = round.record();
  for (int replica = 0; replica < 3; ++replica) {
    for (const int phase : {0, 1, 2}) bucket_of(record, replica, phase).set_output_checksum(1);
  }
  EXPECT_THAT(round.judge({record}),
              ElementsAre("COLLECTIVE_CORRUPTION maybe [0, 1, 2] in the all-reduce, step 3"));
  bucket_of(record, 1, 0).set_input_changed(true);
  EXPECT_THAT(round.judge({record}),
              ElementsAre("SILENT_CORRUPTION [1] in the all-reduce, step 3"));
}

TEST(Sums, DoNotNameAReceiverWhoWasPassedAWrongValue) {
  const FakeRound round(4);
  RoundRecord record = round.record();
  for (const int replica : {1, 2}) {
    bucket_of(record, replica, 0).set_output_checksum(1);
    bucket_of(record, replica, 0).set_output_digest(43);
  }
  EXPECT_THAT(round.judge({record}), ElementsAre(HasSubstr("maybe [0-3]")));
}

TEST(Sums, AreNotBlamedForABadInput) {
  const FakeRound round = FakeRound(3).spoil(1, 0, "fc1", Action::backward);
  RoundRecord record = round.record();
  for (int replica = 0; replica < 3; ++replica) bucket_of(record, replica, 0).set_output_digest(43);
  EXPECT_THAT(round.judge({record}), ElementsAre("SILENT_CORRUPTION [1] in fc1, backward, step 3"));
}

TEST(Gradients, ProveNothingIfZeroOrNotFiniteOnEveryReplica) {
  RoundRecord record = FakeRound(2).record();
  record.facts[0].mutable_steps(1)->set_nonzero_gradients(0);
  EXPECT_FALSE(find_vacuous_step(record));
  record.facts[1].mutable_steps(1)->set_nonzero_gradients(0);
  EXPECT_THAT(find_vacuous_step(record).value_or(""),
              HasSubstr("in step 4 the gradients are all zero"));
  for (pb::RoundFacts& facts : record.facts) facts.mutable_steps(0)->set_non_finite_gradients(1);
  EXPECT_THAT(find_vacuous_step(record).value_or(""),
              HasSubstr("in step 3 the gradients are not finite"));
}

TEST(Gradients, GetScalesThatOneWildReplicaCannotSpoil) {
  std::vector<pb::Prepared> warm_ups(3);
  for (int replica = 0; replica < 3; ++replica) {
    warm_ups[replica].add_largest_gradients(replica == 1 ? 1e30 : 1);
    warm_ups[replica].add_largest_gradients(0);
  }
  EXPECT_THAT(agree_on_scales(warm_ups), ElementsAre(0x1p23, 0x1p23));
}

TEST(Schedule, GivesEachShardToThreeReplicasAndCrossesHostsEachStep) {
  std::vector<Schedule::Member> members;
  for (const char* host : {"a", "a", "a", "b", "b", "b"}) members.push_back({"", host});
  const Schedule schedule(members);
  std::map<std::uint32_t, ReplicaIds> holders;
  for (std::uint32_t turn = 0; turn < kStepsPerRound; ++turn) {
    for (std::uint32_t replica = 0; replica < 6; ++replica)
      holders[schedule.shard(replica, turn)].push_back(replica);
  }
  ASSERT_EQ(holders.size(), 6);
  for (const auto& [shard, replicas] : holders) {
    ASSERT_EQ(std::set(replicas.begin(), replicas.end()).size(), 3);
    EXPECT_NE(members[replicas[0]].host, members[replicas[1]].host);
    EXPECT_NE(members[replicas[1]].host, members[replicas[2]].host);
  }
}

TEST(Schedule, MovesNoRoleOfAShardedModelAmongUnlikeReplicas) {
  const Sharding sharding{.replicas = 3, .shards = 3};
  EXPECT_EQ(Schedule({{"x"}, {"x"}, {"x"}}, sharding).shard(0, 1), 1);
  const Schedule mixed({{"x"}, {"x"}, {"y"}}, sharding);
  EXPECT_EQ(mixed.shard(0, 1), 0);
  EXPECT_EQ(mixed.classes().size(), 3);
}

// Zeros obey every law.
class ShardedRound : public testing::Test {
 protected:
  ShardedRound() {
    for (pb::RoundFacts& facts : record.facts) {
      for (std::uint32_t phase = 0; phase < kStepsPerRound; ++phase) {
        pb::StepFacts& step = *facts.add_steps();
        while (step.buckets_size() < std::ssize(model.plan.buckets)) step.add_buckets();
      }
    }
  }

  // "maybe" stands before suspects.
  std::vector<std::string> judge() const {
    return mapped(judge_round(model, schedule, {&record, 1}), [](const pb::Finding& one) {
      const auto& named = one.suspects().empty() ? one.replicas() : one.suspects();
      return one.summary() + (one.suspects().empty() ? ": " : ": maybe ") +
             number_ranges({named.begin(), named.end()});
    });
  }

  pb::StepFacts::Bucket& first_of(Pass operation, std::uint32_t replica) {
    const auto found = std::ranges::find(model.plan.buckets, operation, &Bucket::operation);
    return *record.facts[replica].mutable_steps(0)->mutable_buckets(
        static_cast<int>(found - model.plan.buckets.begin()));
  }

  PlannedWorkload model{library_train("mlp", {"train.replication=fsdp"})};
  Schedule schedule{std::vector<Schedule::Member>(4), {.replicas = 4, .shards = 4}};
  RoundRecord record{.facts = std::vector<pb::RoundFacts>(4)};
};

TEST_F(ShardedRound, BlamesNobodyWithoutTheDigestsThatShowWhereAFaultBegan) {
  EXPECT_THAT(judge(), testing::IsEmpty());
  record.facts[1].mutable_steps(0)->set_local(1);
  EXPECT_THAT(judge(), testing::ElementsAre("Silent corruption in steps 0 to 2: maybe 0, 1, 3"));
}

TEST_F(ShardedRound, NamesTheReceiverOfAGatherOnlyIfNoOtherIsWrong) {
  first_of(Pass::all_gather, 2).set_output_digest(1);
  EXPECT_THAT(judge(), testing::ElementsAre("Wrong data in the all-gather, step 0: 2"));
  first_of(Pass::all_gather, 3).set_output_digest(2);
  EXPECT_THAT(judge(), testing::ElementsAre("Wrong data in the all-gather, step 0: maybe 0-3"));
}

TEST_F(ShardedRound, SeesErrorsThatCancelInTheChecksumOfAReduceScatter) {
  first_of(Pass::reduce_scatter, 2).set_output_digest(1);
  EXPECT_THAT(judge(),
              testing::ElementsAre("A wrong sum in the reduce-scatter, step 0: maybe 0-3"));
}

TEST_F(ShardedRound, BlamesASenderWhoseInputChangedInItsMemory) {
  first_of(Pass::all_gather, 1).set_input_changed(true);
  for (const std::uint32_t replica : {0, 1, 2, 3})
    first_of(Pass::all_gather, replica).set_output_checksum(1);
  EXPECT_THAT(judge(), testing::ElementsAre("Silent corruption in the all-gather, step 0: 1"));
}

}  // namespace
}  // namespace shakedown
