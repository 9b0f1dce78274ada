// What real jobs on one machine cannot easily show. tests/e2e/watch/ has the rest.
#include "coordinator/job/job_judge.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Three ranks, each with a worker on a host of its own.
class WatchedJob : public testing::Test {
 protected:
  WatchedJob() {
    for (int rank = 0; rank < 3; ++rank) start(rank);
  }

  void start(int rank) {
    ++process_.at(rank);
    tell(rank, fmt::format("identity {{rank: {} ranks: 3 joined: true}}", rank));
    tell(rank, "group {name: 'all' ranks: [0, 1, 2]}");
  }

  void send(int rank, const std::string& news) {
    judge_.add(rank - 1, parse<pb::JobNews>(fmt::format("host: 'h{}' {}", rank, news)));
  }
  void tell(int rank, const std::string& fact) {
    send(rank, fmt::format("facts {{process: {} fact {{{}}}}}", process_.at(rank), fact));
  }
  void tell_all(const std::string& fact) {
    for (int rank = 0; rank < 3; ++rank) tell(rank, fact);
  }
  void pass(Milliseconds time) { judge_.advance(now_ += time); }

  // Each rank works for so long, and then waits for the last and for the network.
  void step(const std::array<double, 3>& work, double network = 0.001) {
    const double total = std::ranges::max(work) + network;
    for (int rank = 0; rank < 3; ++rank) {
      tell(rank,
           fmt::format("step {{step: {0} key: {0} seconds {{compute: {1} wait: {2} total: {3}}}}}",
                       steps_, work.at(rank), total - work.at(rank), total));
    }
    ++steps_;
    pass(1ms);
  }

  void use_gpus() {
    for (int rank = 0; rank < 3; ++rank)
      tell(rank, fmt::format("device {{device: 'GPU-{}'}}", rank));
  }

  void wait_in_a_collective(const std::vector<int>& ranks) {
    for (const int rank : ranks) {
      tell(rank, "call {group: 'all' operation: 'all_reduce' bytes: 4096 type: 'bfloat16'}");
      tell(rank, "pulse {progress: 1 phase: WAIT}");
    }
  }

  std::vector<std::string> finish() {
    tell_all("leaving: true");
    return close();
  }
  std::vector<std::string> close() {
    pass(1ms);
    report_ = judge_.close();
    return in_short({report_.findings().begin(), report_.findings().end()});
  }

  JobJudge judge_{parse<pb::Report>("workloads {name: 'job'}"), 60s};
  std::array<int, 3> process_{};
  Milliseconds now_{};
  int steps_ = 0;
  pb::Report report_;
};

TEST_F(WatchedJob, BatchesOfRandomSizesMakeNoStraggler) {
  use_gpus();
  std::mt19937 random(1);
  std::lognormal_distribution<double> work(-2, 0.6);
  for (int count = 0; count < 3000; ++count) step({work(random), work(random), work(random)});
  EXPECT_THAT(finish(), IsEmpty());
  EXPECT_EQ(report_.verdict(), pb::PASS);
}

TEST_F(WatchedJob, AGpuThatIsAlwaysALittleSlowIsAWarning) {
  use_gpus();
  for (int count = 0; count < 40; ++count) step({0.2, 0.25, 0.2});
  EXPECT_THAT(finish(), ElementsAre("warning STRAGGLER 1"));
}

TEST_F(WatchedJob, ARankThatIsSlowInEveryOtherStepIsFound) {
  for (int count = 0; count < 12; ++count) step({0.01, 0.01, count % 2 == 0 ? 0.5 : 0.01});
  EXPECT_THAT(finish(), ElementsAre("STRAGGLER 2"));
}

TEST_F(WatchedJob, ANetworkThatSlowsDownBlamesNoRank) {
  use_gpus();
  for (int count = 0; count < 20; ++count) step({0.1, 0.1, 0.1}, count < 10 ? 0.01 : 0.4);
  EXPECT_THAT(finish(), ElementsAre("warning STRAGGLER maybe 0,1,2"));
  EXPECT_EQ(report_.findings(0).step(), 10);
}

TEST_F(WatchedJob, AHangIsTakenBackWhenTheJobGoesOn) {
  step({0.1, 0.1, 0.1});
  wait_in_a_collective({1, 2});
  pass(61s);
  tell(0, "pulse {}");
  for (const int rank : {1, 2}) tell(rank, "pulse {progress: 1 phase: WAIT}");
  pass(1ms);
  EXPECT_THAT(in_short(judge_.findings()), ElementsAre("HANG 0"));
  wait_in_a_collective({0});
  pass(1ms);
  EXPECT_THAT(finish(), IsEmpty());
}

TEST_F(WatchedJob, IfAllRanksWaitTheNetworkIsSuspectedAndTheCollectiveIsSaved) {
  wait_in_a_collective({0, 1, 2});
  tell(1, "failure {message: 'DistBackendError: NCCL operation timed out' phase: WAIT}");
  EXPECT_THAT(close(), ElementsAre("COLLECTIVE_TIMEOUT maybe 0,1,2"));
  const F& finding = report_.findings(0);
  EXPECT_THAT(finding.reproducer().workload(), HasSubstr("largest: 4KiB"));
  EXPECT_EQ(finding.next_command(), "mpirun --host h0,h1,h2 shakedown run repro.yaml");
}

TEST_F(WatchedJob, ARankThatNcclAbortsIsNotBlamedForOneThatHasFinished) {
  wait_in_a_collective({0, 2});
  tell(1, "leaving: true");
  tell(1, "ending {code: 0 time: 1}");
  tell(2, "ending {signal: 'SIGABRT' time: 2}");
  tell(0, "ending {signal: 'SIGTERM' time: 3}");
  EXPECT_THAT(close(), ElementsAre("COLLECTIVE_MISMATCH 1"));
}

TEST_F(WatchedJob, AHandledExceptionDoesNotExplainAKill) {
  tell(2, "failure {state: PENDING type: 'KeyError' message: 'KeyError: x' time: 1}");
  tell(2, "ending {signal: 'SIGKILL' time: 2}");
  EXPECT_THAT(close(), ElementsAre("CRASH 2"));
  EXPECT_EQ(report_.findings(0).error(), "SIGKILL");
}

TEST_F(WatchedJob, ACrashIsTheCulpritEvenIfItsEndIsSeenLast) {
  tell(0, "failure {message: 'gloo: Connection reset by peer' time: 1}");
  tell(0, "ending {code: 1 time: 1.1}");
  tell(2, "ending {signal: 'SIGTERM' time: 1.2}");
  tell(1, "ending {signal: 'SIGSEGV' time: 1.3}");
  EXPECT_THAT(close(), ElementsAre("CRASH 1"));
}

TEST_F(WatchedJob, OfRanksThatAreSeenToEndAtOnceTheOneThatDidNotWaitIsTheCulprit) {
  wait_in_a_collective({0, 1});
  tell(0, "failure {message: 'gloo: Connection reset by peer' time: 1}");
  tell(0, "ending {code: 1 time: 2.001}");
  tell(1, "ending {signal: 'SIGTERM' time: 2.002}");
  tell(2, "ending {signal: 'SIGTERM' time: 2.003}");
  EXPECT_THAT(close(), ElementsAre("CRASH 2"));
}

TEST_F(WatchedJob, RanksThatTheLauncherEndsAfterABrokenConnectionAreNoCulprits) {
  tell(0, "failure {message: 'gloo: Connection reset by peer' time: 1}");
  tell(0, "ending {code: 1 time: 1.1}");
  for (const int rank : {1, 2}) tell(rank, "ending {signal: 'SIGTERM' time: 1.15}");
  EXPECT_THAT(close(), ElementsAre("NETWORK maybe 0,1,2"));
}

TEST_F(WatchedJob, ARankThatIsLostWithItsWorkerIsTheCulprit) {
  judge_.lose(1);
  for (const int rank : {0, 1}) tell(rank, "failure {message: 'gloo: Connection reset by peer'}");
  EXPECT_THAT(close(), ElementsAre("WORKER_LOST 2"));
}

TEST_F(WatchedJob, AWorkerThatIsLostBesideAHealthyJobCostsOnlyThePass) {
  step({0.1, 0.1, 0.1});
  judge_.lose(1);
  for (const int rank : {0, 1}) tell(rank, "leaving: true");
  EXPECT_THAT(close(), IsEmpty());
  EXPECT_THAT(report_.inconclusive(), ElementsAre("rank 2 was not watched to its end"));
}

TEST_F(WatchedJob, ARestartKeepsTheFindingAndComparesAnew) {
  wait_in_a_collective({0, 2});
  tell(1, "failure {type: 'OSError' message: 'OSError: no such file' time: 1}");
  tell_all("ending {signal: 'SIGTERM' time: 2}");
  for (const int rank : {2, 0, 1}) start(rank);
  tell_all("call {group: 'all' operation: 'barrier'}");
  step({0.1, 0.1, 0.1});
  EXPECT_THAT(finish(), ElementsAre("CRASH 1"));
}

TEST_F(WatchedJob, TheDriversWordOnAGpuExplainsTheRanksError) {
  use_gpus();
  tell(1, "failure {message: 'RuntimeError: CUDA error: unspecified launch failure' time: 1}");
  send(1, "sensors {device: 'GPU-1' readings {gpus {device: 'GPU-1' xids: 79}}}");
  EXPECT_THAT(close(), ElementsAre("GPU_LOST 1 on h1"));
  EXPECT_EQ(report_.hosts(1).verdict(), pb::FAIL);
}

TEST_F(WatchedJob, WeightsThatAreReadNowAndThenStillShowADrift) {
  tell_all("model {name: 'm' peers: [0, 1, 2] replicated: true tensors: ['a', 'b']}");
  for (const int rank : {0, 1, 2}) {
    for (int key = 0; key <= 16; key += rank == 0 ? 4 : 8) {
      tell(rank, fmt::format("weights {{model: 'm' key: {0} step: {0} before: [{0}, {1}]}}", key,
                             rank == 2 && key == 16 ? 7 : 0));
    }
  }
  EXPECT_THAT(finish(), ElementsAre("REPLICA_DRIFT 2"));
  EXPECT_EQ(report_.findings(0).summary(),
            "b differs between the ranks in step 16, but not in step 8");
}

TEST(RankRows, HoldsABoundedNumberOfFactsForARankThatNeverReports) {
  RankRows<pb::JobStep> rows;
  pb::JobStep step;
  int taken = 0;
  for (int key = 0; key < 40'000; ++key) {
    step.set_key(key);
    rows.add(0, step);
    taken += rows.take({0, 1}, [](std::uint32_t /*rank*/) { return true; }) ? 1 : 0;
  }
  EXPECT_EQ(taken, 40'000 - 32'767);
  step.set_key(5);
  rows.add(1, step);
  EXPECT_TRUE(rows.has_dropped());
}

}  // namespace
}  // namespace shakedown
