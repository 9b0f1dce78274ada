// The causes that `explain` offers, and the table that they come from.

#include <ranges>
#include <set>

#include "tests/support/explaining.h"

namespace shakedown::logs {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

std::set<std::string> clues_in_the_advice() {
  std::set<std::string> used;
  for (const auto& [name, advice] : advice_topics()) {
    for (const LikelyCause& cause : advice.causes) {
      for (const std::string& all_of : cause.clues) {
        for (const auto part : std::views::split(all_of, '+'))
          used.emplace(part.begin(), part.end());
      }
    }
  }
  return used;
}

// A row of causes.tsv has words of the first cause, and then the lines of a log.
TEST_F(Explain, PutsTheCauseFirstThatTheLogPointsToAndLeavesNoClueUntried) {
  std::ifstream table(SHAKEDOWN_FIXTURES "/causes.tsv");
  std::string all;
  for (std::string row; std::getline(table, row);) {
    std::string log = row.substr(row.find('\t') + 1) + "\n";
    std::ranges::replace(log, '\t', '\n');
    all += log;
    const Explanation found = read({log});
    ASSERT_THAT(found.findings, Not(IsEmpty())) << log;
    EXPECT_THAT(found.findings[0].finding.explanation(), HasSubstr(row.substr(0, row.find('\t'))))
        << log;
  }
  for (const CluePatterns* clues : {&clues_anywhere(), &clues_nearby()}) {
    for (const std::string& pattern : clues->patterns)
      EXPECT_THAT(in_any_case(pattern).match(all), Not(IsEmpty())) << "no log for " << pattern;
  }
}

TEST(Advice, UsesTheCluesThatThereAreAndNoOthers) {
  std::set<std::string> known = {kDataParallel,     kSeveralRanks, kSeveralHosts,    kOneGpu,
                                 kOnePeer,          kAbsentRank,   kOtherCollective, kMemoryHeld,
                                 kMemoryFragmented, kHugeRequest};
  known.insert(clues_anywhere().names.begin(), clues_anywhere().names.end());
  known.insert(clues_nearby().names.begin(), clues_nearby().names.end());
  known.erase(kBandwidthTable);
  std::vector<std::string> odd;
  std::ranges::set_symmetric_difference(known, clues_in_the_advice(), std::back_inserter(odd));
  EXPECT_THAT(odd, IsEmpty());
}

TEST(Advice, HasACauseAnActionAndACommandForEachRuleWithoutAnyClue) {
  std::set<std::string> unused;
  for (const auto& [name, advice] : advice_topics()) unused.insert(name);
  for (const Rule& rule : rules()) {
    if (rule.kind == F::UNCLASSIFIED && !rule.is(kException)) continue;
    const auto topic = advice_topics().find(topic_of(rule));
    ASSERT_NE(topic, advice_topics().end()) << rule.meaning;
    unused.erase(topic->first);
    ASSERT_FALSE(std::ranges::all_of(topic->second.causes, &LikelyCause::needs_clue))
        << topic->first;
    const Advice advice = advise(rule, {});
    EXPECT_THAT(advice.causes.front().action, Not(IsEmpty())) << rule.meaning;
    EXPECT_THAT(advice.next.command, StartsWith("shakedown ")) << rule.meaning;
  }
  EXPECT_THAT(unused, IsEmpty());
}

TEST_F(Explain, BlamesNoHardwareForASetting) {
  for (const char* log : {"NCCL WARN NET/IB : Got completion with error 4, opcode 1\n",
                          "transport/nvls.cc:244 NCCL WARN Cuda failure 1 'invalid argument'\n",
                          "NCCL_PROTO=LL128\n# Out of bounds values : 8 FAILED\n"}) {
    const F finding = read({log}).findings.at(0).finding;
    EXPECT_EQ(finding.cause(), F::ENVIRONMENT) << log;
    EXPECT_EQ(finding.disposition(), F::FIX_CONFIG) << log;
  }
}

TEST_F(Explain, CallsAPeerThatEndedCleanlyNoFaultOfTheNetwork) {
  expect({rank(1, "Training completed\n") + rank(0, kLostPeer)}, "WORKER_LOST");
  expect({rank(1, "Training completed\n") + repeated("step\n", 100) + rank(0, kLostPeer)},
         "NETWORK");
}

TEST_F(Explain, SendsAMistakeOfDdpToImport) {
  EXPECT_THAT(read({"RuntimeError: Expected to mark a variable ready only once.\n"})
                  .findings.at(0)
                  .next.command,
              StartsWith("shakedown import "));
}

}  // namespace
}  // namespace shakedown::logs
