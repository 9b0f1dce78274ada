#include "coordinator/report/comparison/comparison.h"

#include <gmock/gmock.h>

#include "tests/unit/report/sample_reports.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Comparing : public testing::Test {
 protected:
  Comparison result() const { return compare_reports(first, second); }
  int code() const { return exit_code(result().outcome); }

  // In one line, wherever it is broken.
  std::string text() const {
    std::string line;
    for (const char letter : describe_comparison(result())) {
      const bool space = letter == ' ' || letter == '\n';
      if (!space || !line.ends_with(' ')) line += space ? ' ' : letter;
    }
    return line;
  }

  static pb::Measurement& speed(pb::Report& report, int gpu) {
    return *report.mutable_workloads(0)->mutable_measurements(gpu);
  }

  static void put_in(pb::Report& report, int slot, const std::string& uuid,
                     const std::string& serial) {
    report.mutable_devices(slot)->set_device(uuid);
    report.mutable_devices(slot)->set_serial(serial);
    report.mutable_replicas(slot)->set_device(uuid);
    speed(report, slot).set_devices(0, uuid);
  }

  static std::string ecc_on(int gpu, const std::string& severity = "ERROR") {
    return fmt::format("findings {{kind: ECC severity: {} replicas: {} hosts: 'n{}' summary: 'E'}}",
                       severity, gpu, gpu / 2);
  }

  pb::Report first = passing_report(2);
  pb::Report second = passing_report(2, "second");
};

TEST_F(Comparing, NoiseIsNoChange) {
  speed(second, 0).set_value(91);
  speed(second, 1).set_value(109);
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(result().speeds, IsEmpty());
  EXPECT_THAT(text(), HasSubstr("4 speeds compared, and none changed by more than noise"));
}

TEST_F(Comparing, ALossHasTheThresholdsOfABaselineAndTheLargestComesFirst) {
  speed(second, 0).set_value(81);
  speed(second, 1).set_value(130);
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("a warning for 1 speed"));
  speed(second, 3).set_value(79);
  EXPECT_EQ(code(), 1);
  EXPECT_THAT(mapped(result().speeds, &Comparison::Speed::place),
              ElementsAre("n1 GPU 1", "n0 GPU 0", "n0 GPU 1"));
}

TEST_F(Comparing, ASharedGpuMayVaryMoreAndIsComparedOnlyIfEquallyShared) {
  const std::string sharer = "replicas {replica: 4 host: 'n0' device: 'GPU-0' verdict: PASS}";
  second = amended(second, sharer);
  speed(second, 0).set_value(20);
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("1 speed: the two runs put different numbers of replicas"));
  first = amended(first, sharer);
  EXPECT_EQ(code(), 1);
  speed(second, 0).set_value(60);
  EXPECT_THAT(result().speeds, IsEmpty());
}

TEST_F(Comparing, OtherWorkIsNotComparedButAnotherNameIs) {
  speed(second, 0).set_value(10);
  second.mutable_workloads(0)->set_name("renamed");
  EXPECT_EQ(code(), 1);
  second.mutable_workloads(0)->set_name("gemm");
  second.mutable_workloads(0)->set_fingerprint("g");
  EXPECT_EQ(code(), 3);
  EXPECT_THAT(text(), HasSubstr("The work differs between the runs in gemm"));
}

TEST_F(Comparing, AModelsWallTimeCountsOnlyIfItLastedASecond) {
  speed(second, 0).set_value(50);
  for (pb::Report* report : {&first, &second})
    report->mutable_workloads(0)->MergeFrom(
        parse<pb::WorkloadResult>("kind: 'train' step_ms: 300"));
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("gemm.tflops: the steps took less than 1 s"));
  second.mutable_workloads(0)->set_step_ms(600);
  EXPECT_EQ(code(), 1);
}

TEST_F(Comparing, FlagsAreSettingsHoweverTheyWereGiven) {
  first = amended(first, "command: ['run', '--seed', '1', '--steps=6', '--min', 'a=1']");
  second = amended(second,
                   "command: ['run', '--seed', '2', '--fail-fast', '--steps', '9'] "
                   "environment {key: 'SHAKEDOWN_MIN' value: 'a=1'}");
  EXPECT_THAT(text(),
              testing::EndsWith("settings --fail-fast: not given -> given --steps: 6 -> 9 "));
}

TEST_F(Comparing, ALinkIsKnownByItsTwoBoards) {
  const std::string link =
      "workloads {{name: 'copy' fingerprint: 'c' verdict: PASS measurements {{metric: 'p2p_gbps' "
      "value: {} devices: ['GPU-{}', 'GPU-{}']}}}}";
  first = amended(first, fmt::format(fmt::runtime(link), 300, 0, 1));
  const pb::Report without = second;
  second = amended(without, fmt::format(fmt::runtime(link), 100, 1, 0));
  EXPECT_THAT(text(), HasSubstr("-67% n0 GPU 1 with n0 GPU 0: copy.p2p_gbps 300 -> 100"));
  second = amended(without, fmt::format(fmt::runtime(link), 100, 0, 2));
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("No speed could be compared in copy"));
}

TEST_F(Comparing, SpeedsAndFindingsFollowABoardToAnotherHost) {
  speed(first, 0).set_value(50);
  first = amended(first, ecc_on(0, "WARNING"));
  put_in(second, 0, "GPU-3", "S3");
  put_in(second, 3, "GPU-new-uuid", "S0");
  speed(second, 3).set_value(50);
  second = amended(second, ecc_on(3, "WARNING"));
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(result().speeds, IsEmpty());
  EXPECT_THAT(text(), HasSubstr("Moved: serial S0 (n0 GPU 0 -> n1 GPU 1)"));
  EXPECT_THAT(text(), HasSubstr("Findings of both runs Warning: ECC on n1 GPU 1"));
}

TEST_F(Comparing, AReplacedBoardInheritsNothing) {
  first = amended(first, ecc_on(1));
  put_in(second, 1, "GPU-9", "S9");
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("Replaced: n0 GPU 1 (serial S1 -> serial S9)"));
  EXPECT_THAT(text(), HasSubstr("are gone ECC on n0 GPU 1: E. The board was replaced."));
  second = amended(second, ecc_on(1));
  EXPECT_THAT(result().reasons, ElementsAre("1 new error"));
}

TEST_F(Comparing, ASerialThatManyHaveTellsNothing) {
  for (const char* serial : {"", "N/A", "0000000000", "the same"}) {
    for (pb::Report* report : {&first, &second}) {
      for (pb::DeviceInfo& device : *report->mutable_devices()) device.set_serial(serial);
    }
    EXPECT_THAT(result().devices, IsEmpty()) << serial;
    EXPECT_EQ(result().workloads.at(0).compared, 4) << serial;
  }
}

TEST_F(Comparing, AnErrorIsNewWhereItSpreadsOrWasAWarning) {
  const pb::Report healthy = first;
  first = amended(healthy, ecc_on(0));
  second = amended(second, ecc_on(0));
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("the second run still fails"));
  first = amended(healthy, ecc_on(0, "WARNING"));
  EXPECT_THAT(text(), HasSubstr("New findings ECC on n0 GPU 0: E. It was a warning."));
  first = amended(healthy, ecc_on(0));
  second.mutable_findings(0)->add_replicas(1);
  EXPECT_EQ(code(), 1);
}

TEST_F(Comparing, AFaultOfSoftwareIsTheSameOnAnyReplica) {
  const std::string fault = "findings {kind: CRASH cause: LIBRARY workload: 'gemm' replicas: ";
  first = amended(first, fault + "0}");
  second = amended(second, fault + "3}");
  EXPECT_THAT(mapped(result().findings, &Comparison::Finding::change),
              ElementsAre(Comparison::Finding::Change::same));
}

TEST_F(Comparing, AHostThatIsAbsentIsNotCleared) {
  first = amended(first, ecc_on(2));
  second = passing_report(1, "second");
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("the second run lacks 1 host"));
  EXPECT_THAT(text(), HasSubstr("Not tested again"));
}

TEST_F(Comparing, AHostThatNoLongerPassesIsWorse) {
  second = amended(passing_report(1, "second"), "left_out {host: 'N1'}");
  EXPECT_THAT(result().reasons, ElementsAre("1 host with a worse verdict"));
  second = amended(passing_report(2, "second"), "inconclusive: 'cancelled'");
  EXPECT_EQ(code(), 1);
  second.set_inconclusive(0, kUnfinished);
  EXPECT_THAT(result().reasons, ElementsAre("the second run has not finished"));
  EXPECT_EQ(code(), 3);
}

TEST_F(Comparing, AMissingGpuIsWorseUnlessItIsStillOnTheBus) {
  second.mutable_devices()->RemoveLast();
  second.mutable_replicas()->RemoveLast();
  EXPECT_THAT(result().reasons, ElementsAre("1 GPU missing"));
  for (pb::Report* report : {&first, &second})
    report->mutable_hosts(1)->MergeFrom(parse<pb::HostResult>("topology {gpus {} gpus {}}"));
  EXPECT_EQ(code(), 0);
  EXPECT_THAT(text(), HasSubstr("Went: n1 GPU 1"));
}

TEST_F(Comparing, VersionsAndCountersThatBothRunsRead) {
  const auto set = [](pb::Report& report, const std::string& fields) {
    report.mutable_devices(1)->MergeFrom(parse<pb::DeviceInfo>(fields));
  };
  set(first,
      "vbios: '1' libraries {key: 'driver' value: '570'} health {after {ecc_corrected: 2 "
      "pcie_replays: 9 ecc_uncorrected: 0}}");
  set(second,
      "vbios: '2' libraries {key: 'driver' value: '580'} health {limit_watts: 700 "
      "after {ecc_corrected: 50 pcie_replays: 0}}");
  EXPECT_EQ(code(), 0);
  for (const char* line : {"VBIOS: 1 -> 2, on n0 GPU 1", "driver: 570 -> 580", "replays was reset",
                           "ecc_corrected rose: n0 GPU 1 (2 -> 50)"})
    EXPECT_THAT(text(), HasSubstr(line));
  EXPECT_THAT(text(), Not(HasSubstr("power limit")));
  set(second, "health {after {ecc_uncorrected: 1}}");
  EXPECT_EQ(code(), 1);
}

TEST_F(Comparing, OtherHardwareIsNoPass) {
  first.clear_hosts();
  first.clear_devices();
  EXPECT_THAT(result().reasons, ElementsAre("the runs have no device in common"));
}

TEST_F(Comparing, TheTextStaysShortAndPrintableWhenEverythingChanges) {
  first = passing_report(100);
  second = passing_report(100, "\x1b[2J");
  for (int gpu = 0; gpu < 200; ++gpu) {
    speed(second, gpu).set_value(gpu + 1);
    first.mutable_devices(gpu)->set_vbios("old");
    second.mutable_devices(gpu)->set_vbios(fmt::format("\x1b{}", gpu));
    second.MergeFrom(parse<pb::Report>(ecc_on(gpu)));
  }
  second = amended(second, "findings {replicas: 9999}");
  const std::string whole = describe_comparison(result());
  EXPECT_LT(std::ranges::count(whole, '\n'), 70);
  EXPECT_THAT(whole, Not(HasSubstr("\x1b")));
  EXPECT_THAT(whole, HasSubstr("-99% n0 GPU 0"));
}

}  // namespace
}  // namespace shakedown
