#include "coordinator/diagnosis/failures/failures.h"

#include <gmock/gmock.h>

#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/text.h"
#include "tests/support/messages.h"
#include "tests/support/models.h"
#include "tests/support/stages.h"

namespace shakedown {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using F = pb::Finding;

class Failures : public testing::Test {
 protected:
  ReplicaOutcome failed(const std::string& library, const std::string& status,
                        const std::string& layer = "net.bn1") const {
    auto failure = parse<pb::Failure>("errors {library: '" + library + "' status: '" + status +
                                      "' message: 'its words'}");
    failure.mutable_position()->set_stage(
        find_stage(model.graph, model.plan, layer, Pass::forward).value_or(0));
    return {failure};
  }

  Findings judge(const std::vector<ReplicaOutcome>& outcomes) const {
    return judge_failures(model, members_on(std::string(outcomes.size(), 'a')), outcomes).findings;
  }

  PlannedWorkload model{library_train("dataparallel-misaligned")};
};

TEST_F(Failures, OfOneKindAreOneFindingAndTheRestAreBystanders) {
  const ReplicaOutcome misaligned = failed("cuda", "cudaErrorMisalignedAddress");
  const Findings findings =
      judge({{}, failed("cuda", "cudaErrorMisalignedAddress", "net.relu"), misaligned, misaligned});
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].summary(), "Misaligned address in net.bn1, forward, step 0");
  EXPECT_EQ(findings[0].error(), "cudaErrorMisalignedAddress: its words");
  EXPECT_THAT(findings[0].replicas(), ElementsAre(1, 2, 3));
  EXPECT_THAT(findings[0].bystanders(), ElementsAre(0));
  EXPECT_THAT(findings[0].action(), HasSubstr("link (72 bytes) leaves net.bn1.weight 8 bytes off"));
}

TEST_F(Failures, AreNotPutDownToPackingWhereItCannotBeTheCause) {
  EXPECT_THAT(judge({failed("cuda", "cudaErrorMisalignedAddress"), {}}).at(0).action(),
              Not(HasSubstr("link")));
  EXPECT_THAT(judge({{}, failed("cuda", "cudaErrorMisalignedAddress", "net.conv1")}).at(0).action(),
              Not(HasSubstr("link")));
  // It would have struck in net.bn1 first.
  EXPECT_THAT(
      judge({{}, failed("cuda", "cudaErrorMisalignedAddress", "net.layer4.2.bn2")}).at(0).action(),
      Not(HasSubstr("link")));
}

TEST_F(Failures, OfTheTransportOnlyEchoAPeersCrash) {
  const Findings findings = judge({failed("gloo", "IoException"), failed("process", "SIGKILL"),
                                   failed("nccl", "ncclRemoteError")});
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].kind(), F::CRASH);
  EXPECT_THAT(findings[0].replicas(), ElementsAre(1));
  EXPECT_THAT(findings[0].bystanders(), ElementsAre(0, 2));
  EXPECT_THAT(judge({failed("gloo", "IoException"), {}}).at(0).replicas(), IsEmpty());
}

TEST_F(Failures, GetTheKindOfTheirStatus) {
  const std::vector<std::tuple<std::string, std::string, F::Kind>> cases = {
      {"cuda", "cudaErrorIllegalAddress", F::ILLEGAL_ACCESS},
      {"cuda", "cudaErrorMemoryAllocation", F::OUT_OF_MEMORY},
      {"cuda", "cudaErrorAssert", F::DEVICE_ASSERT},
      {"cuda", "cudaErrorLaunchTimeout", F::LAUNCH_TIMEOUT},
      {"cuda", "cudaErrorECCUncorrectable", F::ECC},
      {"cuda", "cudaErrorNvlinkUncorrectable", F::NVLINK},
      {"cuda", "cudaErrorNoKernelImageForDevice", F::VERSION_MISMATCH},
      {"cudnn", "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", F::OUT_OF_MEMORY},
      {"cudnn", "CUDNN_STATUS_NOT_SUPPORTED_SHAPE", F::UNSUPPORTED_SHAPE},
      {"cudnn", "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH", F::VERSION_MISMATCH},
      {"cudnn", "CUDNN_STATUS_EXECUTION_FAILED", F::LIBRARY_EXECUTION},
      {"cublas", "CUBLAS_STATUS_ALLOC_FAILED", F::OUT_OF_MEMORY},
      {"nccl", "ncclSystemError", F::NETWORK},
      {"nccl", "ncclInvalidUsage", F::CONFIGURATION},
      {"worker", "LOST", F::WORKER_LOST},
  };
  for (const auto& [library, status, kind] : cases)
    EXPECT_EQ(judge({failed(library, status)}).at(0).kind(), kind) << status;
  EXPECT_THAT(judge({{}, {}}), IsEmpty());
}

TEST_F(Failures, OfOurOwnBlameNoDevice) {
  const FailureFindings judgement =
      judge_failures(model, members_on("a"), std::vector{failed("shakedown", "INTERNAL")});
  EXPECT_THAT(judgement.findings, IsEmpty());
  EXPECT_THAT(judgement.inconclusive, ElementsAre(HasSubstr("its words")));
}

TEST_F(Failures, AreHeldAgainstAHostOnlyIfLikeReplicasWereSpared) {
  const PlannedWorkload ddp(library_train("resnet34"));
  const auto of = [&](const std::string& status, const std::string& hosts,
                      const ReplicaIds& struck) {
    std::vector<ReplicaOutcome> outcomes(hosts.size());
    for (const std::uint32_t rank : struck)
      outcomes[rank] = failed(status.starts_with("SIG") ? "process" : "cuda", status);
    return in_short(judge_failures(ddp, members_on(hosts), outcomes).findings);
  };
  const std::string illegal = "cudaErrorIllegalAddress";
  EXPECT_THAT(of(illegal, "aabb", {1, 2}),
              ElementsAre("ILLEGAL_ACCESS 1 on a", "ILLEGAL_ACCESS 2 on b"));
  EXPECT_THAT(of(illegal, "aabb", {2, 3}), ElementsAre("ILLEGAL_ACCESS 2,3 on b"));
  EXPECT_THAT(of(illegal, "aabb", {0, 2, 3}), ElementsAre("ILLEGAL_ACCESS 0,2,3"));
  EXPECT_THAT(of(illegal, "a", {0}), ElementsAre("ILLEGAL_ACCESS 0"));
  EXPECT_THAT(of("cudaErrorECCUncorrectable", "a", {0}), ElementsAre("ECC 0 on a"));
  EXPECT_THAT(of("SIGABRT", "ab", {0, 1}), ElementsAre("CRASH 0,1"));
  EXPECT_THAT(of("SIGKILL", "ab", {0, 1}), ElementsAre("CRASH 0 on a", "CRASH 1 on b"));
}

TEST_F(Failures, OfReplicasThatFillOneGpuAreOneFinding) {
  const ReplicaOutcome full = failed("cuda", "cudaErrorMemoryAllocation");
  const Members members = {
      {0, "a", "GPU-0"}, {1, "a", "GPU-0"}, {2, "a", "GPU-0"}, {3, "a", "GPU-0"}};
  const std::vector<ReplicaOutcome> outcomes = {{}, full, {}, full};
  EXPECT_THAT(in_short(judge_failures(model, members, outcomes).findings),
              ElementsAre("OUT_OF_MEMORY 1,3 on a"));
}

constexpr const char* kTwoHosts =
    "hosts {host: 'a'} hosts {host: 'b'} "
    "devices {device: 'A' index: 0} devices {device: 'B' index: 5} "
    "replicas {host: 'a' device: 'A' backend: 'cuda' verdict: PASS} "
    "replicas {replica: 1 host: 'b' device: 'B' backend: 'cuda' verdict: PASS} ";

std::vector<pb::Verdict> verdicts(const std::string& fields) {
  auto report = parse<pb::Report>(kTwoHosts + fields);
  decide_verdicts(report);
  return {report.verdict(), report.hosts(0).verdict(), report.hosts(1).verdict()};
}

TEST(Verdicts, PassOnlyWhatRanAndFailOnlyAHostThatCanBeAtFault) {
  using pb::FAIL, pb::INCONCLUSIVE, pb::PASS;
  EXPECT_THAT(verdicts("workloads {verdict: PASS}"), ElementsAre(PASS, PASS, PASS));
  EXPECT_THAT(verdicts("workloads {verdict: PASS} workloads {}").front(), INCONCLUSIVE);
  EXPECT_THAT(verdicts("workloads {verdict: PASS} replicas {replica: 2 host: 'b'}"),
              ElementsAre(INCONCLUSIVE, PASS, INCONCLUSIVE));
  EXPECT_THAT(verdicts("workloads {verdict: PASS} inconclusive: 'x'"),
              ElementsAre(INCONCLUSIVE, INCONCLUSIVE, INCONCLUSIVE));
  EXPECT_THAT(verdicts("workloads {verdict: PASS} findings {severity: WARNING hosts: 'b'}"),
              ElementsAre(PASS, PASS, PASS));
  EXPECT_THAT(verdicts("findings {replicas: 1 hosts: 'b'}"), ElementsAre(FAIL, PASS, FAIL));
  for (const std::string unproven : {"replicas: 1", "suspects: 1", "hosts: 'b' cause: ENVIRONMENT"})
    EXPECT_THAT(verdicts("findings {" + unproven + "}"), ElementsAre(FAIL, PASS, INCONCLUSIVE));
  EXPECT_THAT(verdicts("findings {}"), ElementsAre(FAIL, INCONCLUSIVE, INCONCLUSIVE));
}

TEST(Coverage, NamesSharedGpusIdleGpusAndReplicasWithoutAPeer) {
  const Members sharing = {{0, "a", "A"}, {1, "a", "A"}};
  const auto gaps = gaps_of_workers(
      std::vector{parse<pb::Hello>("backend: 'cuda' idle_devices {device: 'B'}")}, sharing);
  EXPECT_THAT(gaps, Contains(HasSubstr("replicas 0, 1 share A")));
  EXPECT_THAT(gaps, Contains(HasSubstr("--replicas left it without a replica")));

  const Schedule alike({{"x", "a"}, {"x", "b"}});
  EXPECT_THAT(without_a_peer(alike, members_on("ab")), IsEmpty());
  EXPECT_THAT(without_a_peer(alike, sharing), ElementsAre(0, 1));
  EXPECT_THAT(without_a_peer(Schedule({{"x", "a"}, {"y", "b"}, {"y", "c"}}), members_on("abc")),
              ElementsAre(0));
}

TEST(Summary, NamesCulpritsAndBystandersAndKeepsTextFromSteeringTheTerminal) {
  const auto report = parse<pb::Report>(
      std::string(kTwoHosts) +
      R"(title: 'w' verdict: FAIL findings {summary: 'Bad \033[2J' replicas: 1 bystanders: 0})");
  EXPECT_THAT(summarise(report, ""),
              testing::StartsWith("FAIL  w on 2 replicas (0 s)\n\n  Bad \\x1b[2J\n"
                                  "  on replica 1 (b, GPU 5). Replica 0 only waited.\n"));
  EXPECT_EQ(number_ranges({0, 1, 2, 3, 5, 7, 8}), "0-3, 5, 7, 8");
}

TEST(Summary, IdentifiesTheCardToReplace) {
  auto report = parse<pb::Report>(
      "devices {device: 'GPU-1' pci: '0000:3b:00.0' serial: '17'} replicas {device: 'GPU-1'} "
      "findings {replicas: 0 disposition: REPLACE action: 'Pull it.'}");
  EXPECT_THAT(summarise(report, ""),
              HasSubstr("Pull it.\n  Device: GPU-1, PCI 0000:3b:00.0, serial 17\n"));
  report.mutable_findings(0)->set_disposition(pb::Finding::FIX_MODEL);
  EXPECT_THAT(summarise(report, ""), testing::Not(HasSubstr("Device:")));
}

TEST(Summary, FoldsTheGapsThatWorkloadsShare) {
  const auto report = parse<pb::Report>(
      "workloads {name: 'gemm'} workloads {name: 'gemm-fp8'} not_covered: ['Steps: 2 in gemm', "
      "'gemm: not run', 'NVLink:', 'Steps: 2 in gemm-fp8', 'Steps: 3 in gemm', 'gemm-fp8: not "
      "run']");
  EXPECT_THAT(summarise(report, ""),
              HasSubstr("  - Steps: 2 in gemm, gemm-fp8\n  - gemm, gemm-fp8: not run\n"
                        "  - NVLink:\n  - Steps: 3 in gemm\n"));
}

TEST(Summary, CountsNoHostThatWasExpectedInVain) {
  EXPECT_THAT(describe_replicas(parse<pb::Report>(std::string(kTwoHosts) + "hosts {host: 'c'}")),
              testing::EndsWith("of 2 hosts"));
}

}  // namespace
}  // namespace shakedown
