#include "base/errors.h"
#include "coordinator/diagnosis/catalogue/xid.h"
#include "tests/support/explaining.h"

namespace shakedown::logs {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using namespace std::string_literals;

// Each line of lines.tsv is a log by itself.
TEST_F(Explain, ReadsEachKnownLineAndLeavesNoRuleUntried) {
  std::ifstream table(SHAKEDOWN_FIXTURES "/lines.tsv");
  std::vector<const Rule*> untried;
  for (const Rule& rule : rules()) {
    if (!rule.meaning.starts_with("Xid ")) untried.push_back(&rule);
  }
  for (std::string row; std::getline(table, row);) {
    const std::string wanted = row.substr(0, row.find('\t'));
    const std::string line = row.substr(wanted.size() + 1);
    const std::string found = brief({line + "\n"});
    EXPECT_EQ(found.empty() ? "healthy" : found, wanted) << line;
    std::erase_if(untried,
                  [&](const Rule* rule) { return find_rule(rule->library, line) == rule; });
  }
  for (const Rule* rule : untried) ADD_FAILURE() << "no line for " << rule->pattern;
}

TEST_F(Explain, GivesTheHardwaresXidsTheKindThatARunGives) {
  for (const XidRule& event : xid_catalogue()) {
    const F finding = read({xid(static_cast<int>(event.xid))}).findings.at(0).finding;
    if (event.is_an_applications()) continue;
    EXPECT_EQ(finding.kind(), event.kind) << event.xid;
    EXPECT_EQ(finding.severity(), event.severity) << event.xid;
  }
  EXPECT_EQ(read({xid(48) + xid(64)}).findings.at(0).finding.disposition(), F::REPLACE);
}

TEST_F(Explain, ReadsTheRankAndTheHostOfEachLauncher) {
  expect({"[1,3]<stderr>:"s + kIllegal}, "ILLEGAL_ACCESS 3");
  expect({"[prterun-n1-77@1,3]<stderr>: "s + kIllegal}, "ILLEGAL_ACCESS 3");
  expect({" 3: "s + kIllegal}, "ILLEGAL_ACCESS 3");
  expect({"[default3]:"s + kIllegal}, "ILLEGAL_ACCESS 3");
  expect({"[default3]:"s + kIllegal, "[default0]:"s + kLostPeer}, "ILLEGAL_ACCESS");
  expect({"1: [default3]:"s + kIllegal}, "ILLEGAL_ACCESS");
  expect({"1: [rank11]: "s + kIllegal}, "ILLEGAL_ACCESS 11");
  expect(
      {"4: slurmstepd: error: Detected 1 oom_kill event\nsrun: error: n2: task 5: Out Of Memory\n"},
      "OUT_OF_MEMORY 5 n2");
  expect({"node7: [rank3]: "s + kIllegal}, "ILLEGAL_ACCESS 3 node7");
  expect({"[pod/fit-1/main] 2026-03-03T10:00:00.1Z [rank3]: "s + kIllegal},
         "ILLEGAL_ACCESS 3 fit-1");
  expect({"n1:70:71 [4] init.cc:9 NCCL WARN Cuda failure 'out of memory'\n"},
         "OUT_OF_MEMORY n1 GPU 4");
}

TEST_F(Explain, PutsTheRootBeforeItsEchoesInAnyFile) {
  expect({timed_out(0) + rank(1, kLostPeer), rank(2, kNoMemory)}, "OUT_OF_MEMORY 2 GPU 1");
  expect({rank(2, kCudnn) + rank(2, kIllegal), timed_out(0)}, "ILLEGAL_ACCESS 2");
  expect({rank(2, kIllegal) + timed_out(0),
          xid(45) + xid(79) + xid(74, "Mar  3 10:00:01", "n1", "5e")},
         "GPU_LOST 2 n1 0000:3b:00");
  expect({rank(2, kIllegal) + rank(3, "CUDA error: unspecified launch failure\n")},
         "ILLEGAL_ACCESS 2");
  expect({rank(0, kLostPeer) + repeated("step\n", 500) + rank(2, kIllegal)}, "ILLEGAL_ACCESS 2");
  EXPECT_THAT(read({xid(79), in_replica(0, kCudnn)}).findings.at(0).caveats,
              Contains(HasSubstr("sticky")));
  expect({"=== Invalid __global__ read of size 4\n===     Address 0xb9 is misaligned\n"},
         "MISALIGNED_ACCESS");
  expect({kCudnn, xid(31) + xid(43)}, "ILLEGAL_ACCESS n1 0000:3b:00");
  const LogFinding found = read({"step 1\n" + timed_out(0) + rank(2, kIllegal)}).findings.at(0);
  EXPECT_EQ(found.root.line, 3);
  EXPECT_EQ(found.echoes.at(0).line, 2);
  EXPECT_THAT(found.finding.bystanders(), ElementsAre(0));
  EXPECT_THAT(found.caveats, Contains(HasSubstr("sticky")));
}

TEST_F(Explain, KeepsIndependentFaultsApart) {
  expect({rank(1, kIllegal) + rank(2, kNoMemory)}, "ILLEGAL_ACCESS 1; OUT_OF_MEMORY 2 GPU 1");
  expect({rank(1, kIllegal) + rank(2, kCudnn)}, "ILLEGAL_ACCESS 1; LIBRARY_EXECUTION 2");
  expect({rank(1, kIllegal) + rank(2, kIllegal)}, "ILLEGAL_ACCESS 1 2");
  expect({xid(48), xid(48, "Mar  3 10:00:01", "n2")}, "ECC n1 0000:3b:00; ECC n2 0000:3b:00");
  expect({xid(48), "n2: " + rank(9, kIllegal)}, "ECC n1 0000:3b:00; ILLEGAL_ACCESS 9 n2");
  expect({xid(48), "2026-03-09 10:00:00 " + rank(9, kIllegal)},
         "ECC n1 0000:3b:00; ILLEGAL_ACCESS 9");
  expect({xid(63), timed_out(0)}, "COLLECTIVE_TIMEOUT; warning ECC n1 0000:3b:00");
}

TEST_F(Explain, BlamesNoWitness) {
  const LogFinding waited = read({timed_out(3) + timed_out(0) + timed_out(1)}).findings.at(0);
  EXPECT_THAT(waited.finding.replicas(), IsEmpty());
  EXPECT_THAT(waited.reported_by, ElementsAre(3, 0, 1));
  EXPECT_THAT(waited.finding.suspects(), ElementsAre(2));
  EXPECT_THAT(waited.caveats, Contains(HasSubstr("is not the cause")));
  expect({rank(1, kLostPeer)}, "NETWORK");

  const LogFinding first = read({in_replica(0, kCudnn)}).findings.at(0);
  EXPECT_THAT(first.finding.replicas(), IsEmpty());
  EXPECT_THAT(first.caveats, Contains(HasSubstr("lowest-numbered")));
  EXPECT_EQ(first.causes.at(0).cause, F::DATA_PARALLEL);
  EXPECT_EQ(first.frame, "net.py:5");
  expect({in_replica(1, kCudnn)}, "LIBRARY_EXECUTION 1 GPU 1");
}

TEST_F(Explain, FindsTheRankThatTheOthersMissed) {
  constexpr const char* killed = "failed (exitcode: -9) local_rank: 2 (pid: 7) of binary: python\n";
  expect({timed_out(0), rank(1,
                             "[PG ID 0 PG GUID 0 Rank 1] Received a dump signal due to a "
                             "collective timeout. Last enqueued NCCL work: 89, last\n")},
         "COLLECTIVE_TIMEOUT 1");
  // It came late, and then waited for those that had given up.
  expect({timed_out(0) + rank(1, "Observed flight recorder dump signal from another rank\n") +
          rank(1,
               "[PG ID 0 Rank 1] Received a dump signal due to a collective timeout. Last enqueued "
               "NCCL work: 89\n") +
          rank(1,
               "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=92, "
               "OpType=ALLREDUCE)\n")},
         "COLLECTIVE_TIMEOUT 1");
  expect({"NCCL's plug-in failed to initialise\n" + rank(0, kLostPeer)}, "NETWORK");
  expect({rank(2, "KeyError: 'label'\n"), rank(0, kLostPeer)}, "CRASH 2");
  expect({rank(0, kLostPeer) + killed}, "CRASH 2");
  expect({timed_out(0) + rank(0, kCudnn), rank(1, kLostPeer)}, "COLLECTIVE_TIMEOUT");
  // These two ended only after the wait had begun.
  expect({timed_out(0) + killed}, "COLLECTIVE_TIMEOUT");
  expect({timed_out(0) + rank(2, "KeyError: 'label'\n")}, "COLLECTIVE_TIMEOUT");
  expect({"RuntimeError: CUDA error: new\nfailed (exitcode: -6) local_rank: 2\n"}, "unread");
  // It went on after its exception.
  expect({rank(2, "OSError: cannot upload\n") + timed_out(0) + timed_out(2)}, "COLLECTIVE_TIMEOUT");
}

TEST_F(Explain, ReadsTheMonitorsTables) {
  const std::string smi =
      "GPU 00000000:3B:00.0\n    ECC Errors\n        Volatile\n"
      "            DRAM Correctable   : 7\n            DRAM Uncorrectable : {}\n"
      "        Aggregate\n            DRAM Uncorrectable : {}\n";
  expect({fmt::format(fmt::runtime(smi), 0, 0)}, "");
  expect({fmt::format(fmt::runtime(smi), 0, 2)}, "warning ECC 0000:3b:00");
  expect({fmt::format(fmt::runtime(smi), 2, 2)}, "ECC 0000:3b:00");
  expect({"  Volatile\n    Single Bit\n      Device Memory : 5\n"}, "");
  expect({"  Volatile\n    Single Bit\n    Double Bit\n      Device Memory : 5\n"}, "ECC");
  const std::string csv =
      "index, clocks_event_reasons.sw_power_cap, clocks_event_reasons.hw_thermal_slowdown\n"
      "0, Active, Not Active\n";
  expect({csv}, "");
  expect({csv + "1, Not Active, Active\n"}, "THERMAL GPU 1");
  expect({"| Diagnostic      | Fail - GPU: 3             |\n"
          "| Warning         | GPU 3 Found 12 faulty me  |\n"
          "|                 | mory elements on GPU 3    |\n"},
         "SILENT_CORRUPTION GPU 3");
}

TEST_F(Explain, PrefersALogToTheProseAroundIt) {
  expect(
      {"At first I thought of CUDA error: out of memory, but this is what I get:\n> "s + kIllegal},
      "ILLEGAL_ACCESS");
  expect({"I keep getting CUDNN_STATUS_NOT_SUPPORTED in my model\n"}, "UNSUPPORTED_SHAPE");
}

TEST_F(Explain, JoinsALineThatWasWrapped) {
  expect({rank(2, "RuntimeError: CUDA error: an ille\ngal memory access was\n")},
         "ILLEGAL_ACCESS 2");
  expect({"RuntimeError: CUDA error: out of\nmemory\n"}, "OUT_OF_MEMORY");
  expect({"0: Traceback (most recent call last):\n2: "s + kIllegal}, "ILLEGAL_ACCESS 2");
}

TEST_F(Explain, ReadsEveryEncoding) {
  const std::string log = "step 1\n" + rank(2, kIllegal);
  std::string little;
  std::string big;
  for (const char letter : log) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (
      const std::string& form :
      {"\xff\xfe" + little, "\xfe\xff" + big, little, big, gzip(log), gzip(little),
       gzip("step 1\n") + gzip(rank(2, kIllegal)),
       "step 1\r\n[rank2]: \x1b[1;31mCUDA\x1b[0m error:\xc2\xa0\xe2\x80\x98"
       "an illegal memory access\xe2\x80\x99\r\n"s,
       "step 1\n" + std::string(300'000, '\0') + rank(2, kIllegal),
       "step 1\n" + repeated(" 1%|#  |\r", 20'000) + rank(2, kIllegal),
       "step 1\n{\"log\": \"  raise Failed(x)\\n[rank2]: CUDA error: an illegal memory access\"}"s}) {
    expect({form}, "ILLEGAL_ACCESS 2");
    EXPECT_EQ(read({form}).findings.at(0).root.line, 2);
  }
}

TEST_F(Explain, DecodesUtf16ThatDeclaresItself) {
  std::u16string log = u"\ufeff";
  // A pair of surrogates lies across the end of each piece that is read.
  for (int i = 0; i < 100'000; ++i) log += u"\U0001f600";
  log += u"\r\n[rank2]: \x1b[31mCUDA\x1b[0m error:\u00a0an illegal memory access\r\n";
  expect({std::string(reinterpret_cast<const char*>(log.data()), 2 * log.size())},
         "ILLEGAL_ACCESS 2");
}

TEST_F(Explain, RefusesTextAfterGzipData) {
  EXPECT_THAT([&] { read({gzip("step 1\n") + kIllegal}); },
              testing::ThrowsMessage<InputError>(HasSubstr("other data follows its gzip data")));
}

TEST_F(Explain, FindsAnErrorAnywhereInALongLine) {
  for (int at = 7'700; at < 8'300; at += 13) {
    const Explanation found = read(
        {std::string(at, 'x') + "CUDA error: an illegal memory access" + std::string(20'000, 'y')});
    ASSERT_EQ(found.findings.size(), 1) << at;
    EXPECT_THAT(found.findings[0].finding.error(), HasSubstr("an illegal memory"));
  }
}

TEST_F(Explain, LetsNoHarmlessWordsExcuseALongLine) {
  expect({"Unable to register cuDNN factory" + repeated(" step", 400) + kIllegal},
         "ILLEGAL_ACCESS");
}

TEST_F(Explain, NeverPassesWhatItCouldNotRead) {
  const std::string packed = gzip(repeated("step 1\n", 1000));
  expect({packed}, "");
  for (const std::string& log :
       {std::string(), std::string(" \n"), std::string(1000, '\0'), packed.substr(0, 30),
        packed.substr(0, packed.size() - 8) + "12345678", "\177ELF"s + kIllegal,
        repeated("\x01\x02\x03 ", 100) + kIllegal})
    expect({log}, "unread");
}

TEST_F(Explain, LetsNoFloodHideAnotherError) {
  std::string flood;
  for (int i = 0; i < 30'000; ++i) flood += rank(i, kLostPeer);
  const Explanation found = read({flood + rank(30'000, kIllegal)});
  EXPECT_THAT(found.findings.at(0).finding.replicas(), ElementsAre(30'000));
  EXPECT_EQ(found.findings.at(0).root.line, 30'001);
  EXPECT_THAT(found.notes, Not(IsEmpty()));
  expect(
      {repeated("CUDA error: out of memory, retrying\n", 30'000) + "CUDA error: out of memory\n"},
      "OUT_OF_MEMORY");
}

TEST_F(Explain, LetsNoTextOfTheLogSteerATerminalOrAShell) {
  const Explanation found =
      read({"x1;$(reboot):70:71 [4] NCCL WARN Cuda failure 'out of memory' \x1b]0;x\a\xc2\x9b\n"});
  EXPECT_EQ(found.findings.at(0).next.command, "shakedown run memory");
  for (const std::string& text : {to_text(found), to_json(found)})
    EXPECT_EQ(text.find_first_of("\x1b\a\x9b"), std::string::npos);
}

}  // namespace
}  // namespace shakedown::logs
