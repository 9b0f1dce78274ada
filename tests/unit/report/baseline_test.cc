// Which speeds a baseline holds a run to, and what the report says of that.
#include "coordinator/diagnosis/speed/baseline.h"

#include <gmock/gmock.h>

#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/run/criteria.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

pb::WorkloadResult gemm_at(const std::vector<double>& tflops, pb::Verdict verdict = pb::PASS) {
  auto result = parse<pb::WorkloadResult>("name: 'gemm' fingerprint: 'f'");
  result.set_verdict(verdict);
  for (const Member& member : members_on(std::string("abc").substr(0, tflops.size())))
    *result.add_measurements() = measure(kTflops, tflops[member.id], {member});
  return result;
}

pb::Report report_of(const pb::WorkloadResult& result) {
  pb::Report report;
  *report.add_workloads() = result;
  return report;
}

std::vector<double> speeds_in(const pb::Report& baseline) {
  std::vector<double> speeds;
  for (const auto& [key, value] : standard_of(baseline, "f")) speeds.push_back(value);
  return speeds;
}

TEST(Standard, DoesNotFollowASlowDecline) {
  pb::Report last = report_of(gemm_at({100}));
  std::vector<std::string> findings;
  for (const double tflops : {95, 91, 86, 82, 78}) {
    pb::WorkloadResult result = gemm_at({tflops});
    hand_on_standard(last, result);
    for (const std::string& one : in_short(judge_baseline(last, result, members_on("a")).findings))
      findings.push_back(one);
    last = report_of(result);
  }
  EXPECT_THAT(findings, ElementsAre("warning BELOW_EXPECTED 0 on a",
                                    "warning BELOW_EXPECTED 0 on a", "BELOW_EXPECTED 0 on a"));
}

TEST(Standard, OutlastsARunWithoutSomeDevicesAndTakesInNewOnes) {
  pb::WorkloadResult retest = gemm_at({10}, pb::FAIL);
  hand_on_standard(report_of(gemm_at({100, 200})), retest);
  pb::WorkloadResult larger = gemm_at({110, 190, 300});
  hand_on_standard(report_of(retest), larger);
  EXPECT_THAT(speeds_in(report_of(larger)), ElementsAre(100, 200, 300));
}

TEST(Standard, IsNotSetByAFailedWorkloadOrADoubtfulDevice) {
  EXPECT_THAT(speeds_in(report_of(gemm_at({100}, pb::FAIL))), IsEmpty());
  EXPECT_THAT(speeds_in(report_of(gemm_at({100}, pb::INCONCLUSIVE))), IsEmpty());
  pb::Report report = report_of(gemm_at({100, 200, 300}));
  *report.add_findings() = parse<pb::Finding>("kind: OUT_OF_MEMORY cause: WORKLOAD replicas: 0");
  *report.add_findings() = parse<pb::Finding>("kind: STRAGGLER replicas: 1 hosts: 'b'");
  EXPECT_THAT(speeds_in(report), ElementsAre(100, 300));
  *report.add_replicas() = parse<pb::ReplicaResult>("replica: 2 host: 'c'");
  *report.add_findings() = parse<pb::Finding>("kind: THERMAL hosts: 'c'");
  EXPECT_THAT(speeds_in(report), ElementsAre(100));
}

TEST(Criteria, GiveTheLowestSpeedAgainstTheHardwaresFloors) {
  const auto judge = [](double lowest, pb::Verdict verdict) {
    pb::WorkloadResult result = gemm_at({700, lowest, 650}, verdict);
    for (pb::Measurement& one : *result.mutable_measurements()) one.set_floor(500);
    const RunRequest request;
    Criteria criteria(request);
    criteria.add_workload(result, {});
    pb::Report report;
    criteria.write_in(report);
    EXPECT_EQ(report.criteria_size(), 1);
    return report.criteria(0);
  };
  const pb::Criterion met = judge(600, pb::PASS);
  EXPECT_EQ(met.required(), "gemm.tflops >= 500");
  EXPECT_EQ(met.measured(), "600 in gemm on replica 1, the lowest of 3");
  EXPECT_EQ(met.verdict(), pb::PASS);
  EXPECT_EQ(judge(400, pb::FAIL).verdict(), pb::FAIL);
  EXPECT_EQ(judge(400, pb::PASS).verdict(), pb::PASS);
}

}  // namespace
}  // namespace shakedown
