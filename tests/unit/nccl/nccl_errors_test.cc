// What a run makes of NCCL's errors.
#include <gmock/gmock.h>

#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/diagnosis/failures/failures.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "tests/support/messages.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

using testing::HasSubstr;
using F = pb::Finding;

F judge(const std::string& status, const std::string& words, const char* library = "nccl") {
  pb::ReplicaError error;
  error.set_library(library);
  error.set_status(status);
  error.set_message(words);
  return start_finding(classify(error), error);
}

TEST(NcclErrors, OfTheSetUpAreConfigurationAndSayWhatToChange) {
  const struct {
    const char* status;
    std::string warning;
    const char* remedy;
  } cases[] = {
      {"ncclUnhandledCudaError", "Cuda failure 101 'invalid device ordinal'", "--gpus-per-task"},
      {"ncclUnhandledCudaError", "Cuda failure 'invalid device ordinal'", "--gpus-per-task"},
      {"ncclSystemError", "MNNVL (cliqueSize 8) is available but not working on this system.",
       "imex-channels"},
      {"ncclSystemError", "MNNVL (cliqueSize 8) is available but not supported on this system.",
       "imex-channels"},
      {"ncclSystemError", "ncclSocketInit: Socket creation failed : Too many open files",
       "ulimit -Hn"},
      {"ncclSystemError", "Call to ibv_create_cq failed with error Too many open files",
       "ulimit -Hn"},
      {"ncclSystemError", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
       "ulimit -l"},
      {"ncclSystemError",
       "NET/OFI Unable to register memory (type = 0) for device 0. RC: -12, Error: Cannot allocate "
       "memory",
       "ulimit -l"},
  };
  for (const auto& [status, warning, remedy] : cases) {
    SCOPED_TRACE(warning);
    const F finding =
        judge(status, "unhandled error: " + warning + "; Proxy Call to rank 0 failed");
    EXPECT_EQ(finding.kind(), F::CONFIGURATION);
    EXPECT_EQ(finding.cause(), F::ENVIRONMENT);
    EXPECT_THAT(finding.action(), HasSubstr(remedy));
    // `explain` takes the first rule of any library.
    const std::string line = "n1:70:71 [0] init.cc:9 NCCL WARN " + warning;
    const auto first = std::ranges::find_if(
        rules(), [&](const Rule& rule) { return find_rule(rule.library, line) == &rule; });
    ASSERT_NE(first, rules().end());
    EXPECT_EQ(first->remedy, finding.action());
  }
  EXPECT_THAT(
      judge("IoException", "[gloo/tcp/pair.cc:9] socket: Too many open files", "gloo").action(),
      HasSubstr("ulimit -Hn"));
}

TEST(NcclErrors, OfTheSetUpKeepTheirRemedyWhenTheyComeBackElsewhere) {
  const PlannedWorkload model(library_train("mlp"));
  const auto twice = [&](const std::string& words) {
    Findings known;
    for (const int rank : {1, 2}) {
      std::vector<ReplicaOutcome> outcomes(4);
      outcomes[rank].failure = parse<pb::Failure>(
          "position {stage: 2} errors {library: 'nccl' status: 'ncclSystemError' message: '" +
          words + "'}");
      add_findings(known, judge_failures(model, members_on("abcd"), outcomes).findings);
    }
    for (const F& finding : known) EXPECT_THAT(finding.action(), HasSubstr("ulimit"));
    return in_short(known);
  };
  EXPECT_THAT(twice("Call to ibv_reg_mr failed"),
              testing::ElementsAre("CONFIGURATION 1 on b", "CONFIGURATION 2 on c"));
  EXPECT_THAT(twice("Accept failed: Too many open files"),
              testing::ElementsAre("CONFIGURATION 1,2"));
}

TEST(NcclErrors, OfTheNetworkStaySoAfterAWarningThatStoppedNothing) {
  const std::string lost = "socketProgress: Connection closed by remote peer n2<4711>";
  EXPECT_EQ(judge("ncclRemoteError", lost).kind(), F::NETWORK);
  EXPECT_EQ(judge("ncclRemoteError", "NET/IB : Unable to open device mlx5_9; " + lost).kind(),
            F::NETWORK);
}

}  // namespace
}  // namespace shakedown
