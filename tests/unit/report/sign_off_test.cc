#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "coordinator/report/formats.h"
#include "tests/unit/report/sample_reports.h"

namespace shakedown {
namespace {

nlohmann::json sheet_of(const pb::Report& report) {
  return nlohmann::json::parse(sign_off_json(report));
}

constexpr const char* kBadBoard =
    "findings {cause: DEVICE disposition: REPLACE replicas: 3 hosts: 'n1' summary: 'Wrong bits'}";

TEST(SignOff, TheHeadlineCountsHostsAndWork) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "4 of 4 hosts accepted"},
      {kBadBoard, "3 of 4 hosts accepted, one GPU to replace"},
      {"findings {severity: WARNING hosts: 'n0'}", "4 of 4 hosts accepted, with one warning"},
      {"findings {severity: WARNING disposition: RESET hosts: 'n0' parts: 'n0 GPU 0'}",
       "4 of 4 hosts accepted, one GPU to reset"},
      {"left_out {host: 'n9'}", "4 of 5 hosts accepted, one host left out"},
      {"findings {kind: WORKER_LOST hosts: 'n0' replicas: [0, 1]}",
       "3 of 4 hosts accepted, one host to check"},
      {"findings {hosts: ['n0', 'n1'] parts: ['n0 mlx5_0:1', 'n1 GPU 1 NVLink 2']}",
       "2 of 4 hosts accepted, 2 parts to check"},
      {"findings {cause: ENVIRONMENT hosts: 'n0' parts: 'n0 GPU 0'}",
       "3 of 4 hosts accepted, one error"},
      {"findings {cause: LIBRARY}", "0 of 4 hosts accepted, one error"},
  };
  for (const auto& [fields, headline] : cases)
    EXPECT_EQ(sheet_of(amended(passing_report(4), fields))["headline"], headline) << fields;
}

TEST(SignOff, OnlyAFinishedRunOnGpusWithoutAnInjectedFaultAcceptsAHost) {
  EXPECT_EQ(sheet_of(passing_report(2))["standing"], "WHOLE");
  EXPECT_EQ(sheet_of(amended(passing_report(2), "schedule {complete: true}"))["standing"], "WHOLE");
  for (const std::string& fields :
       {std::string("injected: 'slow:replica=0'"), std::string("inconclusive: 'cancelled'"),
        fmt::format("inconclusive: '{}'", kUnfinished), std::string("schedule {cycle: 2}"),
        std::string("hosts {host: 'never came'}"),
        std::string("workloads {kind: 'job' verdict: PASS}"),
        std::string("replicas {replica: 4 host: 'n0' backend: 'cpu' verdict: PASS}"),
        fmt::format("{} injected: 'stuck:replica=3'", kBadBoard)}) {
    const nlohmann::json sheet = sheet_of(amended(passing_report(2), fields));
    EXPECT_EQ(sheet["standing"], "VOID") << fields;
    EXPECT_EQ(sheet["accepted"].size(), 0) << fields;
    EXPECT_THAT(sheet["headline"].get<std::string>(), testing::StartsWith("Not an acceptance: "));
  }
}

TEST(SignOff, APartIsListedOnceWithItsSerialAndTheMostThatItNeeds) {
  const std::string hot = "findings {hosts: 'n1' parts: 'n1 GPU 1' summary: 'Hot'} ";
  const nlohmann::json parts = sheet_of(amended(passing_report(2), hot + kBadBoard))["parts"];
  EXPECT_EQ(parts, nlohmann::json::parse(R"([{"service": "replace", "host": "n1", "slot": "GPU 1",
      "pci": "0000:01:00.0", "model": "H100", "serial": "S3", "device": "GPU-3",
      "why": "Wrong bits; Hot"}])"));
}

TEST(SignOff, WhatWasMissedComesBeforeWhatWasMet) {
  pb::Report report = amended(passing_report(1),
                              "criteria {name: '--expect-gpus' verdict: PASS} "
                              "criteria {name: '--min' verdict: INCONCLUSIVE}");
  pb::WorkloadResult& gemm = *report.mutable_workloads(0);
  gemm.set_verdict(pb::FAIL);
  gemm.mutable_measurements(0)->MergeFrom(parse<pb::Measurement>("floor: 72 expected: 100"));
  gemm.mutable_measurements(1)->MergeFrom(
      parse<pb::Measurement>("floor: 72 expected: 100 value: 60"));
  const nlohmann::json promises = sheet_of(report)["promises"];
  ASSERT_EQ(promises.size(), 3);
  EXPECT_EQ(promises[0], nlohmann::json::parse(R"({"what": "gemm.tflops", "verdict": "FAIL",
      "promised": "at least 72, expected 100", "measured": "60 on n0 GPU 1"})"));
  EXPECT_EQ(promises[1]["what"], "--min");
}

}  // namespace
}  // namespace shakedown
