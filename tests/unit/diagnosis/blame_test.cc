// The rules for hangs, lost workers and stragglers, and how findings are merged.
#include <gmock/gmock.h>

#include <random>

#include "coordinator/diagnosis/failures/failures.h"
#include "coordinator/diagnosis/failures/lost_workers.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/speed/stragglers.h"
#include "tests/support/messages.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

ReplicaOutcome stands(int begun, int finished, const std::string& more = "") {
  return {std::nullopt,
          parse<pb::Recorder>(fmt::format("collectives_begun: {} collectives_finished: {} {}",
                                          begun, finished, more)),
          1, 60s};
}

ReplicaOutcome idle() { return {std::nullopt, {}, 0, 60s}; }

std::vector<std::string> hangs(const std::vector<ReplicaOutcome>& outcomes,
                               Phase phase = Phase::steps) {
  static const PlannedWorkload model(library_train("mlp"));
  return in_short(judge_hangs(model, members_on(std::string("abcd", outcomes.size())), outcomes,
                              phase, {60s, 30s}));
}

TEST(Hangs, AreTheirsWhoNeverBeganTheOldestAllReduce) {
  EXPECT_THAT(hangs({stands(8, 7), stands(7, 7), stands(8, 7)}), ElementsAre("HANG 1 on b"));
  // One has finished it and waits in the next; another computes towards that one.
  EXPECT_THAT(hangs({stands(8, 7), stands(9, 8), stands(8, 8)}), IsEmpty());
  EXPECT_THAT(hangs({stands(8, 7), stands(8, 7, "frozen_ms: 60000")}), ElementsAre("HANG 1 on b"));
  EXPECT_THAT(hangs({stands(8, 7), stands(8, 7, "frozen_ms: 400")}), IsEmpty());
}

TEST(Hangs, AreNeverTheirsWhoWaitForTheCoordinator) {
  for (const Phase phase : {Phase::warm_up, Phase::steps, Phase::finish})
    EXPECT_THAT(hangs({idle(), stands(0, 0), idle()}, phase), ElementsAre("HANG 1 on b"));
  EXPECT_THAT(hangs({idle(), stands(0, 0), idle()}, Phase::connect), IsEmpty());
  EXPECT_THAT(hangs({idle(), stands(0, 0), stands(0, 0)}, Phase::finish), IsEmpty());
}

TEST(Hangs, OfAllInOnePlaceAreNoHostsFault) {
  const ReplicaOutcome here = stands(3, 3, "position {stage: 4}");
  EXPECT_THAT(hangs({here, here}), ElementsAre("HANG 0,1"));
  EXPECT_THAT(hangs({here, stands(3, 3, "position {stage: 5}")}),
              ElementsAre("HANG 0 on a", "HANG 1 on b"));
}

// `answers` is by rank, for those that are lost.
std::vector<std::string> losses(const std::string& hosts,
                                const std::map<int, std::map<std::string, bool>>& answers) {
  std::vector<WorkerState> workers;
  for (const Member& member : members_on(hosts)) workers.push_back({member.host, {member}});
  for (const auto& [rank, answered] : answers) {
    workers[rank].loss = "gone";
    workers[rank].answered = answered;
  }
  return in_short(judge_losses(workers));
}

TEST(Losses, AreOfAWorkerAHostOrALink) {
  EXPECT_THAT(losses("abc", {}), IsEmpty());
  EXPECT_THAT(losses("abbb", {{1, {}}, {3, {}}}),
              ElementsAre("WORKER_LOST 1 on b", "WORKER_LOST 3 on b"));
  EXPECT_THAT(losses("abbc", {{1, {{"a", false}, {"c", false}}}, {2, {}}}),
              ElementsAre("WORKER_LOST 1,2 on b"));
  EXPECT_THAT(losses("abc", {{1, {{"a", true}, {"c", true}}}}), ElementsAre("WORKER_LOST 1 on b"));
  EXPECT_THAT(losses("abc", {{1, {{"a", false}, {"c", true}}}}), ElementsAre("NETWORK 0,1 on a,b"));
  EXPECT_THAT(losses("abc", {{1, {{"a", false}}}, {2, {{"a", false}}}}),
              ElementsAre("NETWORK 0 on a"));
}

std::vector<std::string> stragglers(const std::vector<double>& milliseconds, double noise = 0.02,
                                    int steps = 30, bool on_cpu = false) {
  std::mt19937 random(1);
  std::vector<Timing> timings;
  for (const Member& member : members_on(std::string(milliseconds.size(), 'a'))) {
    TimeSample times;
    for (int step = 0; step < steps; ++step) {
      const double factor =
          step % 10 == 9 ? 50 : 1 + noise * std::uniform_real_distribution()(random);
      times.add(static_cast<std::uint64_t>(1e6 * milliseconds[member.id] * factor));
    }
    timings.push_back({member, "", times.milliseconds()});
  }
  return in_short(judge_speeds(timings, on_cpu, {.is_drill = false}).findings);
}

TEST(Stragglers, AreThoseBeyondTheThresholds) {
  EXPECT_THAT(stragglers({20, 21, 20.5, 21.6}), IsEmpty());
  EXPECT_THAT(stragglers({20, 23, 20}), ElementsAre("warning STRAGGLER 1 on a"));
  EXPECT_THAT(stragglers({26, 20}, 0.02, 100'000), ElementsAre("STRAGGLER 0 on a"));
  EXPECT_THAT(stragglers({20, 30, 20, 40}), ElementsAre("STRAGGLER 1 on a", "STRAGGLER 3 on a"));
}

TEST(Stragglers, AreNotNamedOnThinEvidence) {
  EXPECT_THAT(stragglers({0.2, 0.6, 0.2}), IsEmpty());
  EXPECT_THAT(stragglers({20, 40, 20}, 0.02, 3), IsEmpty());
  EXPECT_THAT(stragglers({20, 24, 20}, 3, 500), IsEmpty());
  EXPECT_THAT(stragglers({20, 21, 22, 23, 24, 25, 26, 27}), IsEmpty());
}

TEST(Stragglers, NeedMoreThanAColdCacheOnTheCpu) {
  EXPECT_THAT(stragglers({0.06, 0.03, 0.03}, 0.02, 30, true), IsEmpty());
  EXPECT_THAT(stragglers({0.09, 0.03, 0.03}, 0.02, 30, true), ElementsAre("STRAGGLER 0 on a"));
  EXPECT_THAT(stragglers({0.6, 0.3, 0.3}, 0.02, 30, true), ElementsAre("STRAGGLER 0 on a"));
}

Findings findings(const std::vector<std::string>& texts) {
  Findings all(texts.size());
  std::ranges::transform(texts, all.begin(), parse<pb::Finding>);
  return all;
}

std::vector<std::string> after_trials(const std::vector<std::vector<std::string>>& trials) {
  Findings known;
  for (const std::vector<std::string>& trial : trials) add_findings(known, findings(trial));
  return in_short(known);
}

TEST(Merging, LetsACulpritReplaceItsSuspectsAndKeepsOtherFaultsApart) {
  const std::string vague = "kind: COLLECTIVE_TIMEOUT suspects: [0, 1, 2]";
  EXPECT_THAT(after_trials({{vague}, {vague}}), ElementsAre("COLLECTIVE_TIMEOUT maybe 0,1,2"));
  EXPECT_THAT(after_trials({{vague}, {"kind: NETWORK replicas: 1 hosts: 'b'"}}),
              ElementsAre("NETWORK 1 on b"));
  EXPECT_EQ(after_trials({{vague}, {"kind: CRASH replicas: 1 hosts: 'b'"}}).size(), 2);
  const std::string slow = "kind: STRAGGLER replicas: 1 hosts: 'b' ";
  EXPECT_THAT(after_trials({{slow + "severity: WARNING"}, {slow + "severity: WARNING"}, {slow}}),
              ElementsAre("STRAGGLER 1 on b"));
}

TEST(Merging, ClearsADeviceWhoseErrorReturnsOnAnotherInTheSamePlace) {
  const std::string error = "kind: ILLEGAL_ACCESS layer: 'fc1' step: 4 ";
  const std::string first = error + "replicas: 1 hosts: 'b'";
  const std::string second = error + "replicas: 2 hosts: 'c'";
  EXPECT_THAT(after_trials({{first}, {second}}), ElementsAre("ILLEGAL_ACCESS 1,2"));
  EXPECT_EQ(after_trials({{first, second}}).size(), 2);
  EXPECT_EQ(after_trials({{first}, {second + " pass: BACKWARD"}}).size(), 2);
}

TEST(Merging, LetsTheHardwareExplainOnlyItsOwnReplicasFindings) {
  const Findings seen = findings(
      {"kind: HANG replicas: 1 hosts: 'a' step: 9", "kind: STRAGGLER replicas: 2 hosts: 'a'"});
  const auto given = [&](const std::string& condition) {
    return explain_by(findings({condition + " hosts: 'a'"}), seen);
  };
  EXPECT_THAT(in_short(given("kind: GPU_LOST replicas: 1")),
              ElementsAre("STRAGGLER 2 on a", "GPU_LOST 1 on a"));
  EXPECT_EQ(given("kind: GPU_LOST replicas: 1").back().step(), 9);
  EXPECT_THAT(in_short(given("kind: THERMAL replicas: 2")),
              ElementsAre("HANG 1 on a", "THERMAL 2 on a"));
  EXPECT_EQ(given("kind: THERMAL replicas: 1").size(), 3);
  EXPECT_EQ(given("kind: ECC severity: WARNING replicas: 1").size(), 3);
}

}  // namespace
}  // namespace shakedown
