#include "cli/launch/missing_ranks.h"

#include <gmock/gmock.h>

namespace shakedown {
namespace {

using testing::ElementsAre;
using Names = std::vector<std::string>;

// `hosts` is by rank, and empty for one that never came. "POD@NODE" has a --node-name.
Names names(const RankPlacement& roster, const Names& hosts, const Names& expected = {}) {
  std::vector<pb::Greeting> greetings(hosts.size());
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    const std::size_t at = hosts[rank].find('@');
    greetings[rank].set_host(hosts[rank].substr(0, at));
    greetings[rank].set_node_name(hosts[rank].substr(at + 1));
    greetings[rank].set_absent(hosts[rank].empty());
  }
  name_missing_ranks(roster, expected, greetings);
  Names all(greetings.size());
  std::ranges::transform(greetings, all.begin(), &pb::Greeting::node_name);
  return all;
}

TEST(Absentees, AreNamedByTheirNodeOnlyWhereThatIsCertain) {
  const RankPlacement slurm{"n[1-3]", "2(x2),1"};
  EXPECT_THAT(names(slurm, {"n1", "n1", "", "", ""}), ElementsAre("n1", "n1", "n2", "n2", "n3"));
  EXPECT_THAT(names(slurm, {"n1", "", "n3", "n1", ""}), ElementsAre("n1", "n2", "n3", "n1", "n2"));
  EXPECT_THAT(names({"n[1-2]", "2(x2)"}, {"n1.org", "", "", ""}),
              ElementsAre("n1.org", "n1.org", "n2", "n2"));
  EXPECT_THAT(names({"n[1-2]"}, {"n2", ""}), ElementsAre("n2", ""));
  EXPECT_THAT(names({"n[2-1]"}, {"n2", ""}), ElementsAre("n2", ""));
  EXPECT_THAT(names(slurm, {"n1", ""}), ElementsAre("n1", ""));
}

TEST(Absentees, AreNamedByTheExpectedHostsIfTheOthersCameInThatOrder) {
  EXPECT_THAT(names({}, {"a", "", "c"}, {"A.org", "b.org", "c"}), ElementsAre("a", "b.org", "c"));
  EXPECT_THAT(names({}, {"a", "a", "b", ""}, {"a", "b"}), ElementsAre("a", "a", "b", "b"));
  EXPECT_THAT(names({}, {"c", "", "a"}, {"a", "b", "c"}), ElementsAre("c", "", "a"));
}

TEST(Absentees, AreNamedByTheirPodsOnlyWhereTheOthersAre) {
  EXPECT_THAT(names({.indexed_job = true}, {"job-0", ""}), ElementsAre("job-0", "job-1"));
  EXPECT_THAT(names({.indexed_job = true}, {"job-0@n1", ""}), ElementsAre("n1", ""));
}

}  // namespace
}  // namespace shakedown
