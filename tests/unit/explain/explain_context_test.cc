// What `explain` takes from the lines around an error: hosts, recoveries, tables and a log's end.

#include "tests/support/explaining.h"

namespace shakedown::logs {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kRanks = 48;

// With {0} for the rank, {1} for its host's number and {2} for its local rank.
std::string for_ranks(const char* form, int step = 1, int first = 0) {
  std::string log;
  for (int i = first; i < kRanks; i += step)
    log += fmt::format(fmt::runtime(form), i, i / 8, i % 8);
  return log;
}

std::string all_time_out_but(int first, int last) {
  std::string log;
  for (int i = 0; i < kRanks; ++i) log += i < first || i > last ? timed_out(i) : "";
  return log;
}

constexpr const char* kCommunicator =
    "n{1}:70:71 [{2}] NCCL INFO comm 0x1 rank {0} nranks 48 cudaDev {2} busId 1{2}000 - Init "
    "COMPLETE\n";
constexpr const char* kSummary =
    "  host      : n{1}\n  rank      : {0} (local_rank: {2})\n  exitcode  : -6 (pid: 7)\n";

TEST_F(Explain, NamesTheHostOfASilentRankInEachLaunchersWords) {
  for (const char* form :
       {kCommunicator, "#  Rank {0:2} Group  0 Pid 70 on n{1} device  {2} [0x19] NVIDIA L4\n",
        "n{1}: [rank{0}]: step 1\n", "[pod/n{1}/main] [rank{0}]: step 1\n",
        "[n{1}:00070] MCW rank {0} bound to socket 0\n", "Hello from rank {0} of 48 on n{1}\n",
        "host=n{1} rank={0}\n"}) {
    const LogFinding found = read({for_ranks(form) + all_time_out_but(35, 35)}).findings.at(0);
    EXPECT_THAT(found.finding.suspects(), ElementsAre(35)) << form;
    EXPECT_THAT(found.finding.hosts(), ElementsAre("n4")) << form;
    EXPECT_THAT(found.who, HasSubstr("rank 35 (n4)")) << form;
    EXPECT_THAT(found.who, testing::Not(HasSubstr("n0"))) << form;
  }
  expect({"global_rank_mapping=defaultdict(<class 'list'>, {'n0': [0, 1], 'n1': [2, 3]})\n" +
          rank(2, kIllegal)},
         "ILLEGAL_ACCESS 2 n1");
}

TEST_F(Explain, TellsAHostFromADeviceOfALikeName) {
  for (const char* host : {"gpu03", "gpu-node-3", "cuda01", "nvidia-dgx-2", "batch-7a", "libra4"}) {
    for (const char* form : {"#  Rank 3 Group  0 Pid 70 on {} device  3 [0x19] NVIDIA L4\n",
                             "{}: [rank3]: step 1\n", "Hello from rank 3 of 8 on {}\n"}) {
      expect({fmt::format(fmt::runtime(form), host) + rank(3, kIllegal)},
             fmt::format("ILLEGAL_ACCESS 3 {}", host));
    }
    expect({xid(48, "Mar  3 10:00:00", host)}, fmt::format("ECC {} 0000:3b:00", host));
  }
  expect({"Rank 3 on host gpu3\n" + rank(3, kIllegal)}, "ILLEGAL_ACCESS 3 gpu3");
  for (const char* line : {"Rank 3 on gpu3.\n", "Rank 3 on step100\n", "cuda3: [rank3]: step 1\n",
                           "python3: [rank3]: step 1\n", "host=localhost rank=3\n"})
    expect({line + rank(3, kIllegal)}, "ILLEGAL_ACCESS 3");
}

TEST_F(Explain, FindsASilentHostAtTheJobsEnd) {
  expect({for_ranks(kCommunicator), all_time_out_but(40, 47)}, "COLLECTIVE_TIMEOUT n5");
  expect({for_ranks(kCommunicator), all_time_out_but(kRanks, kRanks)}, "COLLECTIVE_TIMEOUT");
  expect({for_ranks(kCommunicator), all_time_out_but(7, 8)}, "COLLECTIVE_TIMEOUT");
}

TEST_F(Explain, PlacesARankOnlyWhereTheOthersLeaveOneHost) {
  expect({all_time_out_but(35, 35) + for_ranks(kSummary, 8, 5)}, "COLLECTIVE_TIMEOUT n4");
  // These also fit hosts of two or four ranks.
  expect({all_time_out_but(35, 35) + for_ranks(kSummary, 8, 1)}, "COLLECTIVE_TIMEOUT");
  // The ranks of a smaller group, and those of a job that was started again elsewhere.
  expect({for_ranks("n{1}:70:71 [{2}] NCCL INFO comm 0x1 rank {2} nranks 8 cudaDev {2} busId 1000 "
                    "- Init COMPLETE\n") +
          rank(3, kIllegal)},
         "ILLEGAL_ACCESS 3");
  expect({"n1: [rank3]: step 1\nn2: [rank3]: step 1\n" + rank(3, kIllegal)}, "ILLEGAL_ACCESS 3");
}

TEST_F(Explain, JoinsRanksWithDevicesAndAddresses) {
  const std::string job = for_ranks(kCommunicator);
  expect({job, xid(48, "Mar  3 10:00:00", "n2", "13") + timed_out(0)}, "ECC 19 n2 0000:13:00");
  expect({job + rank(35, kIllegal), xid(48, "Mar  3 10:00:00", "n2", "13")},
         "ECC 19 n2 0000:13:00; ILLEGAL_ACCESS 35 n4");
  expect({job + "n4:70:71 [3] init.cc:9 NCCL WARN Cuda failure 'out of memory'\n"},
         "OUT_OF_MEMORY 35 n4 GPU 3");
  const std::string addresses =
      for_ranks("n{1}:70:71 [0] NCCL INFO Bootstrap : Using ib0:10.0.0.{1}<0>\n", 8);
  const auto fails = [](int host, int peer) {
    return fmt::format(
        "n{}:70:71 [0] NCCL WARN NET/IB : Got completion from peer 10.0.0.{}<9> with error 12\n",
        host, peer);
  };
  expect({addresses + fails(1, 3) + fails(2, 3)}, "NETWORK n3");
  expect({addresses + fails(1, 3) + fails(2, 4)}, "NETWORK");
}

TEST_F(Explain, ReadsIpv6Addresses) {
  const std::string addresses =
      for_ranks("n{1}:70:71 [0] NCCL INFO Bootstrap : Using ib0:fd00::a{1}<0>\n", 8);
  const std::string fails =
      ":70:71 [0] NCCL WARN NET/IB : Got completion from peer fd00::a3<9> with error 12\n";
  expect({addresses + "n1" + fails + "n2" + fails}, "NETWORK n3");
  expect({"fd00::a3: " + rank(35, kIllegal)}, "ILLEGAL_ACCESS 35 fd00::a3");
  expect({"(Worker pid=7, ip=fd00::a3) " + rank(35, kIllegal)}, "ILLEGAL_ACCESS 35 fd00::a3");
}

TEST_F(Explain, TakesNoLocalRankOfALargeJobForARank) {
  expect({rank(21, kLostPeer) + "failed (exitcode: -9) local_rank: 2 (pid: 7)\n"}, "CRASH");
}

TEST_F(Explain, FailsALossThatStaysNaNAndPassesOneThatRecovers) {
  const std::string good = repeated("step 1 loss: 0.3\n", 2000);
  const std::string bad = "step 2 loss: nan\n";
  expect({good + repeated(bad, 5) + "Training completed\n"}, "NOT_FINITE");
  expect({good + bad + good}, "");
  expect({bad + "aux_loss: 0.1, loss_scale: 1024\n"}, "NOT_FINITE");
  expect({bad + good + bad}, "NOT_FINITE");
  expect({rank(1, bad) + rank(0, "step 2 loss: 0.3\n")}, "NOT_FINITE");
  expect({repeated("{'loss': 2.1, 'grad_norm': inf}\n", 3) + "{'loss': 2.0, 'grad_norm': 1.5}\n"},
         "");
  expect({repeated(bad + "step 1 loss: 0.3\n", 25'000) + bad}, "NOT_FINITE");
  EXPECT_THAT(read({bad + good}).notes, Contains(HasSubstr("recovered from")));
}

TEST_F(Explain, PassesARetryOnlyIfTheJobGoesOn) {
  const std::string reset =
      "[W511 13:07:21.4 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd=3): Connection "
      "reset by peer\n";
  const std::string retry =
      "[W511 13:07:21.5 TCPStore.cpp:340] [c10d] TCP client failed to connect/validate to host "
      "n1:29500 - retrying (try=0)\n";
  expect({reset + retry + "step 1\n"}, "");
  expect({repeated(reset + retry, 3)}, "NETWORK");
  expect({reset + retry + "step 1\n" + reset + "cleaning up\n"}, "NETWORK");
}

TEST_F(Explain, ReadsHowALogEnds) {
  const std::string gathering = "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/8\n";
  const std::string odd = "the accelerator could not be woken\n";
  expect({gathering + "\n"}, "HANG");
  expect({gathering + "Epoch 0\n"}, "");
  expect({gathering, rank(1, kIllegal)}, "ILLEGAL_ACCESS 1");
  expect({"step 1\n" + odd + "cleaning up\n"}, "unread");
  expect({odd + "step 1\n"}, "");
  EXPECT_EQ(read({"step 1\n" + odd + "cleaning up\n"}).unread.at(0).line, 2);
}

TEST_F(Explain, GuessesNoKindForAnErrorAfterWhichTheJobWentOn) {
  const std::string error = "failed to load the CUDA plug-in for video\n";
  expect({error}, "CONFIGURATION");
  expect({error + "step 1\n"}, "unread");
}

TEST_F(Explain, TakesAWorkersDeathForTheRootUnlessAnUnknownErrorCameFirst) {
  const std::string death = "ERROR [executor.py:2] Worker proc W-3 died unexpectedly\n";
  const std::string unknown = "ERROR [core.py:1] The core failed to start.\n";
  expect({death + unknown}, "WORKER_LOST");
  expect({unknown + death}, "unread");
}

TEST_F(Explain, TellsLastWordsOfFailureFromThoseOfSuccessOrRisk) {
  const std::string bar = "Epoch 0:   0%|          | 0/16 [00:00<?, ?it/s]\n";
  expect({"The copy timed out and did not complete\n"}, "unread");
  expect({"The first copy timed out\nThe second is complete\n"}, "");
  expect({"No device was chosen, which can potentially cause a hang\n"}, "");
  expect({"The copy timed out, which may cause wrong weights\n"}, "unread");
  expect({bar}, "unread");
  expect({bar + "Epoch 0: 100%|##########| 16/16 [00:04<00:00, 4.0it/s]\n"}, "");
}

TEST_F(Explain, ReadsAMessageOfSeveralLines) {
  expect({repeated("a prefix ", 8) + "Loaded runtime CuDNN l\nibrary: 7.4 but source was 7.6\n"},
         "VERSION_MISMATCH");
  expect({"10:00:00: E client.cc:672] replica 0 failed: Resource exhausted: Out\nof memory\n"},
         "OUT_OF_MEMORY");
  expect({"RuntimeError: Assertion failed:\nrows % BLOCK == 0.\nFP8 needs sizes that are divisible "
          "by 32\n"},
         "UNSUPPORTED_SHAPE");
}

TEST_F(Explain, MakesOneFindingOfAPcieErrorAndWhatFollowsIt) {
  const std::string port =
      "pcieport 0000:80:02.0: AER: Uncorrected (Fatal) error received: 0000:80:02.0\n";
  const std::string gpu = "nvidia 0000:82:00.0: AER: can't recover (no error_detected callback)\n";
  expect({port + gpu, rank(2, kIllegal) + timed_out(0)}, "PCIE 2 0000:82:00");
  expect({port + gpu + xid(79, "Mar  3 10:00:00", "n1", "82")}, "GPU_LOST n1 0000:82:00");
}

TEST_F(Explain, GivesAFailedTestOfDcgmTheKindOfItsReason) {
  const std::string failed = "| Targeted Stress | Fail - GPU: 3 |\n";
  expect({failed + "| Warning         | GPU 3 Thermal violations totaling 9.0 seconds |\n"},
         "THERMAL GPU 3");
  expect({failed + "| Warning         | GPU 3 Something new |\n"}, "BELOW_EXPECTED GPU 3");
  expect({"| pcie            | Fail |\n|                 | GPU0: Pass |\n|                 | GPU1: "
          "Fail |\n"},
         "PCIE GPU 1");
  expect({"| Persistence Mode | Fail |\n| Warning          | Persistence mode for GPU 0 is "
          "disabled. |\n"},
         "CONFIGURATION GPU 0");
  expect({"| Memory | Pass - All |\n| PCIe   | Skip - All |\n"}, "");
}

TEST_F(Explain, HoldsTheSpeedOfNcclTestsOnOneBoardAgainstItsHardware) {
  const auto table = [](double gbps, int on_a_host, const char* bytes = "1073741824") {
    std::string log;
    for (int i = 0; i < 8; ++i)
      log += fmt::format(
          "#  Rank  {} Group  0 Pid 70 on n{} device  {} [0x19] NVIDIA H100 80GB HBM3\n", i,
          i / on_a_host, i % on_a_host);
    return log + fmt::format(
                     "  {1}  1000  float  sum  -1  4012  267.6  {0}  0  4009  267.8  {0}  0\n# Avg "
                     "bus bandwidth : {0}\n",
                     gbps, bytes);
  };
  expect({table(468.3, 8)}, "");
  expect({table(468.3, 8) + table(21.5, 8)}, "BELOW_EXPECTED");
  expect({table(21.5, 8, "1048576")}, "");
  const Explanation between_hosts = read({table(21.5, 4)});
  EXPECT_THAT(between_hosts.findings, IsEmpty());
  EXPECT_THAT(between_hosts.notes, Contains(HasSubstr("shakedown expect")));
}

}  // namespace
}  // namespace shakedown::logs
