// The table of causes, against worlds in which each experiment's outcome is known.
#include "coordinator/diagnosis/causes/causes.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "coordinator/diagnosis/causes/batch_search.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/planning/groups.h"
#include "proto/protocol.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

using F = pb::Finding;
using testing::ElementsAre;
using testing::IsEmpty;

// Whether the replica in that role fails.
using World = std::function<bool(const Experiment&, std::uint32_t rank)>;

Members on_own_gpus(std::uint32_t count) {
  Members members;
  for (std::uint32_t id = 0; id < count; ++id)
    members.push_back({id, "host", "GPU-" + std::to_string(id)});
  return members;
}

FailedTrial case_of(const pb::Train& train, const ReplicaIds& culprits, bool accused,
                    F::Kind kind = F::LIBRARY_EXECUTION) {
  FailedTrial made{.finding = start_finding(kind), .train = train, .members = on_own_gpus(4)};
  made.finding.mutable_replicas()->Add(culprits.begin(), culprits.end());
  if (accused) made.finding.add_hosts("host");
  for (const Member& member : made.members) made.models[member.device] = "H200";
  return made;
}

F diagnose_fully(const FailedTrial& trial, const World& fails) {
  Outcomes outcomes;
  for (int asked = 0; asked < 100; ++asked) {
    const Diagnosis diagnosis = diagnose(trial, outcomes);
    if (diagnosis.wanted.empty()) return diagnosis.finding;
    const Experiment& experiment = diagnosis.wanted[0];
    Outcome outcome{Outcome::Kind::passed, trial.finding, experiment.rounds * kStepsPerRound};
    outcome.finding.clear_replicas();
    for (std::uint32_t rank = 0; rank < experiment.members.size(); ++rank) {
      if (!fails(experiment, rank)) continue;
      outcome.finding.add_replicas(experiment.members[rank].id);
      outcome.kind = Outcome::Kind::same;
      outcome.steps = 1;
    }
    outcomes[experiment.id] = outcome;
  }
  ADD_FAILURE() << "it never stops asking";
  return {};
}

bool is_real(const Experiment& experiment) { return experiment.train.layers_size() > 1; }
bool has_cudnn(const Experiment& experiment) {
  return experiment.train.engine() == pb::Train::CUDNN;
}

TEST(Causes, FollowTheTable) {
  const pb::Train cnn = library_train("cnn");
  const struct {
    const char* name;
    ReplicaIds culprits;
    World world;
    F::Cause cause;
    bool bad_host;
  } cases[] = {
      {"never again", {2}, [](auto&, auto) { return false; }, F::TRANSIENT, true},
      {"one device",
       {2},
       [](auto& one, auto rank) { return one.members[rank].id == 2; },
       F::DEVICE,
       true},
      {"one device, in cuDNN's kernels only",
       {2},
       [](auto& one, auto rank) { return one.members[rank].id == 2 && has_cudnn(one); },
       F::DEVICE,
       true},
      {"one role", {2}, [](auto&, auto rank) { return rank == 2; }, F::DATA_PARALLEL, false},
      {"any company",
       {0, 1, 2, 3},
       [](auto& one, auto) { return one.members.size() > 1; },
       F::DATA_PARALLEL,
       false},
      {"cuDNN", {0, 1, 2, 3}, [](auto& one, auto) { return has_cudnn(one); }, F::LIBRARY, false},
      {"cuDNN, seen first on one",
       {2},
       [](auto& one, auto) { return has_cudnn(one); },
       F::LIBRARY,
       false},
      {"the model", {0, 1, 2, 3}, [](auto& one, auto) { return is_real(one); }, F::WORKLOAD, false},
      {"a device, now and then",
       {2},
       [](auto& one, auto rank) {
         return one.members[rank].id == 2 && one.id.kind == ExperimentId::Kind::replay;
       },
       F::UNKNOWN,
       true},
      {"a race that waiting hides",
       {2},
       [](auto& one, auto rank) { return one.members[rank].id == 2 && !one.synchronise; },
       F::DEVICE,
       true},
  };
  for (const auto& [name, culprits, world, cause, bad_host] : cases) {
    SCOPED_TRACE(name);
    const F finding = diagnose_fully(case_of(cnn, culprits, culprits.size() == 1), world);
    EXPECT_EQ(F::Cause_Name(finding.cause()), F::Cause_Name(cause));
    EXPECT_EQ(finding.hosts_size(), bad_host ? 1 : 0);
    EXPECT_THAT(finding.replicas(), testing::ElementsAreArray(culprits));
    EXPECT_FALSE(finding.explanation().empty());
  }
}

TEST(Causes, GiveTheirExperimentsIdsThatDifferWhereTheirWordsDo) {
  std::map<ExperimentId, std::string> words;
  diagnose_fully(case_of(library_train("cnn", {"train.precision=fp16"}), {0, 1, 2, 3}, false),
                 [&](const Experiment& one, auto) {
                   EXPECT_EQ(words.emplace(one.id, one.change).first->second, one.change);
                   return is_real(one) && one.train.batch() > 3;
                 });
  EXPECT_GT(words.size(), 7);
}

TEST(Causes, DoNotBlameAGpuForItsModelsBugInTheLibrary) {
  FailedTrial trial = case_of(library_train("cnn"), {2}, true);
  trial.models["GPU-2"] = "V100";
  const F finding = diagnose_fully(
      trial, [](auto& one, auto rank) { return one.members[rank].id == 2 && has_cudnn(one); });
  EXPECT_EQ(finding.cause(), F::LIBRARY);
  EXPECT_THAT(finding.hosts(), IsEmpty());
}

TEST(Causes, BringOutAStrayAccessWithGuardPagesBeforeAnyPassIsBelieved) {
  const FailedTrial trial = case_of(library_train("cnn"), {2}, true, F::ILLEGAL_ACCESS);
  EXPECT_EQ(
      diagnose_fully(trial, [](auto& one, auto) { return one.train.guard_pages() && is_real(one); })
          .cause(),
      F::WORKLOAD);
}

TEST(Causes, AskForFiveTimesTheStepsAndTakeNoShorterRunForAPass) {
  FailedTrial trial = case_of(library_train("cnn"), {2}, true);
  trial.steps = 300;
  Outcomes outcomes;
  outcomes[diagnose(trial, outcomes).wanted.at(0).id] = {Outcome::Kind::passed};
  const Experiment again = diagnose(trial, outcomes).wanted.at(0);
  EXPECT_EQ(again.rounds * kStepsPerRound, 1500);
  outcomes[again.id] = {Outcome::Kind::undecided, {}, 900};
  const Diagnosis diagnosis = diagnose(trial, outcomes);
  EXPECT_EQ(diagnosis.finding.cause(), F::UNKNOWN);
  EXPECT_EQ(diagnosis.finding.experiments(1).outcome(), "undecided after 900 steps");
  EXPECT_THAT(diagnosis.wanted, IsEmpty());
}

TEST(Workarounds, AreOnlyThoseThatPassed) {
  const FailedTrial trial =
      case_of(library_train("cnn", {"train.precision=fp16"}), {0, 1, 2, 3}, false);
  const F library = diagnose_fully(trial, [](auto& one, auto) {
    return has_cudnn(one) && one.train.precision() == pb::Train::FP16;
  });
  EXPECT_THAT(library.workarounds(), ElementsAre("use fp32", "turn cuDNN off"));
  EXPECT_EQ(library.action(), "use fp32 (tried: passes).");
  const F size =
      diagnose_fully(trial, [](auto& one, auto) { return is_real(one) && one.train.batch() > 5; });
  EXPECT_EQ(size.largest_batch(), 5);
  EXPECT_THAT(size.workarounds(), ElementsAre("use a batch of 5, the largest that works"));
}

TEST(OutOfMemory, IsTheEnvironmentsOnlyIfOthersHoldWhatWouldDo) {
  const auto settle_with = [](std::uint64_t free_gib, const std::string& batch) {
    FailedTrial trial = case_of(library_train("resnet50", {"train.batch=" + batch}), {0, 1, 2, 3},
                                false, F::OUT_OF_MEMORY);
    trial.memory.emplace().set_total(80ULL << 30);
    trial.memory->set_free(free_gib << 30);
    return diagnose_fully(trial,
                          [&](auto& one, auto) { return one.train.batch() > 20 * free_gib; });
  };
  EXPECT_EQ(settle_with(5, "256").cause(), F::ENVIRONMENT);
  EXPECT_EQ(settle_with(5, "256").largest_batch(), 100);
  EXPECT_EQ(settle_with(5, "100000").cause(), F::WORKLOAD);
  EXPECT_EQ(settle_with(79, "100000").largest_batch(), 1580);
}

TEST(OutOfMemory, TakesTwoTrialsWhereCudnnsLimitComesBeforeTheMemorys) {
  FailedTrial trial = case_of(library_train("resnet50", {"train.batch=8000"}), {0, 1, 2, 3}, false,
                              F::OUT_OF_MEMORY);
  trial.memory.emplace().set_total(140ULL << 30);
  trial.memory->set_free(139ULL << 30);
  const F finding = diagnose_fully(
      trial, [](auto& one, auto) { return one.train.batch() * 64LL * 112 * 112 >= 1LL << 31; });
  EXPECT_EQ(finding.largest_batch(), 2674);
  EXPECT_EQ(std::ranges::count_if(finding.experiments(),
                                  [](auto& one) { return one.change().starts_with("batch"); }),
            2);
}

TEST(OutOfMemory, IsSeenBehindALibrarysOtherStatus) {
  pb::ReplicaError error;
  error.set_library("cudnn");
  error.set_status("CUDNN_STATUS_NOT_INITIALIZED");
  EXPECT_EQ(classify(error), F::LIBRARY_EXECUTION);
  error.mutable_memory()->set_free(10 << 20);
  EXPECT_EQ(classify(error), F::OUT_OF_MEMORY);
  error.mutable_memory()->set_free(1 << 30);
  EXPECT_EQ(classify(error), F::LIBRARY_EXECUTION);
}

RC_GTEST_PROP(BatchSearch, FindsTheLimitFromAnyGuessInFewTrials, ()) {
  const std::int64_t least = *rc::gen::inRange(1, 3);
  const std::int64_t fails = *rc::gen::resize(100, rc::gen::inRange(2, 10'000));
  const std::int64_t limit = *rc::gen::resize(100, rc::gen::inRange<std::int64_t>(0, fails));
  const std::int64_t guess = *rc::gen::resize(100, rc::gen::inRange<std::int64_t>(0, fails + 1));
  int trials = 0;
  const BatchBounds bounds = search_batch(least, fails, guess, [&](std::int64_t batch) {
    RC_ASSERT(batch >= least && batch < fails);
    ++trials;
    return batch <= limit;
  });
  RC_ASSERT(bounds.passes == (limit < least ? 0 : limit));
  RC_ASSERT(trials <= 19);
}

TEST(Turns, MoveRoleZeroAndLeaveNoReplicaOut) {
  const auto turns = [](const std::string& setting, std::uint32_t count) {
    const Graph graph = build_graph(library_train("mlp", {setting}));
    std::vector<ReplicaIds> all(count_turns(graph, count));
    for (std::uint32_t turn = 0; turn < all.size(); ++turn)
      all[turn] = ids_of(seat(graph, on_own_gpus(count), turn));
    return all;
  };
  using Turns = std::vector<ReplicaIds>;
  EXPECT_EQ(turns("train.batch=8", 3), (Turns{{0, 1, 2}}));
  EXPECT_EQ(turns("train.replication=data_parallel", 1), (Turns{{0}}));
  EXPECT_EQ(turns("train.replication=data_parallel", 3), (Turns{{0, 1, 2}, {1, 2, 0}}));
  EXPECT_EQ(turns("train.global_batch=7", 4), (Turns{{0, 1, 2, 3}}));
  EXPECT_EQ(turns("train.global_batch=2", 5), (Turns{{0, 1}, {2, 3}, {4, 0}}));
}

}  // namespace
}  // namespace shakedown
