#include "coordinator/diagnosis/findings/finding_kinds.h"

#include <gmock/gmock.h>

#include <set>

#include "coordinator/diagnosis/causes/causes.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

using F = pb::Finding;

TEST(FindingKinds, EachHasItsOwnSummaryAndSaysWhatToDo) {
  std::set<std::string> summaries;
  for (int number = 0; number < pb::Finding::Kind_ARRAYSIZE; ++number) {
    const pb::Finding finding = start_finding(static_cast<pb::Finding::Kind>(number));
    SCOPED_TRACE(pb::Finding::Kind_Name(finding.kind()));
    EXPECT_TRUE(summaries.insert(finding.summary()).second);
    EXPECT_THAT(finding.action(), testing::EndsWith("."));
    EXPECT_NE(finding.disposition(), pb::Finding::NONE);
  }
}

TEST(FindingKinds, OneFromANewerReleaseIsUnclassified) {
  const auto newer = static_cast<pb::Finding::Kind>(pb::Finding::Kind_ARRAYSIZE);
  EXPECT_EQ(about(newer).kind, pb::Finding::UNCLASSIFIED);
}

TEST(FindingKinds, DecideWhichFindingsGetExperiments) {
  const auto gets_them = [](F::Kind kind, F::Cause cause) {
    F finding = start_finding(kind);
    finding.set_cause(cause);
    finding.add_replicas(0);
    return wants_diagnosis(finding);
  };
  EXPECT_TRUE(gets_them(F::CRASH, F::UNKNOWN));
  EXPECT_FALSE(gets_them(F::CRASH, F::LIBRARY));
  EXPECT_TRUE(gets_them(F::SILENT_CORRUPTION, F::LIBRARY));
  EXPECT_FALSE(gets_them(F::SILENT_CORRUPTION, F::UNKNOWN));
  EXPECT_TRUE(gets_them(F::OUT_OF_MEMORY, F::ENVIRONMENT));
  EXPECT_FALSE(gets_them(F::ECC, F::UNKNOWN));
}

}  // namespace
}  // namespace shakedown
