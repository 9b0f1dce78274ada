#include "coordinator/diagnosis/failures.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "coordinator/diagnosis/coverage.h"
#include "coordinator/diagnosis/verdict.h"
#include "coordinator/report/summary.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using F = pb::Finding;

template <class Message>
Message parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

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
    return judge_failures(model, outcomes).findings;
  }

  Model model{library_train("dataparallel-misaligned")};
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
  const Judgement judgement = judge_failures(model, std::vector{failed("shakedown", "INTERNAL")});
  EXPECT_THAT(judgement.findings, IsEmpty());
  EXPECT_THAT(judgement.inconclusive, ElementsAre(HasSubstr("its words")));
}

TEST(Workers, WithoutAUsableGpuAreFindings) {
  const auto judge_beside_a_healthy_one = [](const std::string& fields) {
    return judge_workers(std::vector{parse<pb::Hello>("host: 'a' backend: 'cuda'"),
                                     parse<pb::Hello>("host: 'b' " + fields)});
  };
  EXPECT_THAT(judge_beside_a_healthy_one("backend: 'cuda'"), IsEmpty());
  EXPECT_THAT(judge_beside_a_healthy_one("backend: 'cpu'").at(0).hosts(), ElementsAre("b"));
  EXPECT_EQ(judge_beside_a_healthy_one("backend: 'cuda' version: '9'").at(0).kind(),
            F::VERSION_MISMATCH);
  EXPECT_EQ(judge_beside_a_healthy_one(
                "backend: 'cuda' device_errors {library: 'cuda' status: 'cudaErrorNoDevice'}")
                .at(0)
                .kind(),
            F::CONFIGURATION);
}

constexpr const char* kTwoHosts =
    "hosts {host: 'a'} hosts {host: 'b'} "
    "devices {device: 'A' index: 0} devices {device: 'B' index: 5} "
    "replicas {host: 'a' device: 'A' backend: 'cuda'} "
    "replicas {host: 'b' device: 'B' backend: 'cuda'} ";

std::vector<pb::Verdict> verdicts(const std::string& fields) {
  auto report = parse<pb::Report>(kTwoHosts + fields);
  decide_verdicts(report);
  return {report.verdict(), report.hosts(0).verdict(), report.hosts(1).verdict()};
}

TEST(Verdicts, PassOnlyWhatRanAndFailOnlyAHostThatCanBeAtFault) {
  using pb::FAIL, pb::INCONCLUSIVE, pb::PASS;
  EXPECT_THAT(verdicts("workloads {verdict: PASS}"), ElementsAre(PASS, PASS, PASS));
  for (const char* unfinished : {"", "workloads {verdict: PASS} workloads {}",
                                 "workloads {verdict: PASS} inconclusive: 'x'"}) {
    EXPECT_THAT(verdicts(unfinished), ElementsAre(INCONCLUSIVE, INCONCLUSIVE, INCONCLUSIVE));
  }
  EXPECT_THAT(verdicts("findings {kind: SILENT_CORRUPTION replicas: 1}"),
              ElementsAre(FAIL, INCONCLUSIVE, FAIL));
  EXPECT_THAT(verdicts("findings {kind: MISALIGNED_ACCESS replicas: 1}"),
              ElementsAre(FAIL, INCONCLUSIVE, INCONCLUSIVE));
}

TEST(Coverage, NamesSharedGpusIdleGpusAndReplicasWithoutAPeer) {
  const auto gaps = gaps_of_workers(std::vector{parse<pb::Hello>(
      "backend: 'cuda' slots {device: 'A'} slots {device: 'A'} idle_devices {device: 'B'}")});
  EXPECT_THAT(gaps, Contains(HasSubstr("replicas 0, 1 share A")));
  EXPECT_THAT(gaps, Contains(HasSubstr("--replicas left it without a replica")));

  const auto of_classes = [](const std::vector<Schedule::Member>& members) {
    return gaps_of_trial({}, Graph{}, Schedule(members), parse<pb::Report>(kTwoHosts));
  };
  EXPECT_THAT(of_classes({{"x", "a"}, {"x", "b"}}), IsEmpty());
  EXPECT_THAT(of_classes({{"x", "a"}, {"y", "b"}}),
              ElementsAre(HasSubstr("replicas 0, 1 had no other like device")));
}

TEST(Summary, NamesCulpritsAndBystandersAndKeepsTextFromSteeringTheTerminal) {
  const auto report = parse<pb::Report>(
      std::string(kTwoHosts) +
      R"(verdict: FAIL findings {summary: 'Bad \033[2J' replicas: 1 bystanders: 0})");
  EXPECT_THAT(summarise(report, "w", ""),
              testing::StartsWith("FAIL  w on 2 replicas (0 s)\n\n  Bad \\x1b[2J\n"
                                  "  on replica 1 (b, GPU 5). Replica 0 only waited.\n"));
  EXPECT_EQ(number_ranges({0, 1, 2, 3, 5, 7, 8}), "0-3, 5, 7, 8");
}

}  // namespace
}  // namespace shakedown
