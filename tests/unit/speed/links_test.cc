#include "coordinator/diagnosis/speed/links.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <functional>

#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// The milliseconds of the link between two replicas; 0 if it is not timed.
using Times = std::function<double(const Member&, const Member&)>;

// 1 ms, but for the links whose two digits are in a key.
Times times(const std::map<std::string, double>& odd) {
  return [odd](const Member& one, const Member& other) {
    for (const auto& [pairs, milliseconds] : odd) {
      if (pairs.find(one.device + other.device) != std::string::npos) return milliseconds;
    }
    return 1.0;
  };
}

LinkComparisons side_by_side(const std::string& hosts, const Times& time) {
  const Members members = members_on(hosts);
  std::vector<Link> links;
  for (const Member& one : members) {
    for (const Member& other : std::span(members).subspan(one.id + 1))
      links.push_back({one, other, time(one, other)});
  }
  return compare_links(links, Topology(hardware_of(members), members));
}

Findings blame(const LinkComparisons& links) {
  Findings findings;
  for (const auto& [area, finding] : blame_links(links)) findings.push_back(finding);
  return findings;
}

// Returns how many it took.
int time_open_links(LinkComparisons& links, const Times& alone) {
  int timed = 0;
  for (auto open = find_open_links(links); !open.empty(); open = find_open_links(links), ++timed) {
    LinkComparison& one = links[open[0]];
    for (Link* link : {&one.link, &one.typical}) link->milliseconds = alone(link->one, link->other);
    one.retiming = LinkComparison::Retiming::done;
  }
  return timed;
}

std::vector<std::string> judge(const std::string& hosts, const Times& first, const Times& alone) {
  LinkComparisons links = side_by_side(hosts, first);
  time_open_links(links, alone);
  return in_short(blame(links));
}

std::vector<std::string> judge(const std::string& hosts, const std::map<std::string, double>& odd) {
  return judge(hosts, times(odd), times(odd));
}

TEST(Links, SlowOnesNameTheEndThatHasNoFastOne) {
  EXPECT_THAT(judge("abcd", {{"12", 1.3}}), IsEmpty());
  EXPECT_THAT(judge("abcd", {{"12", 2}}), ElementsAre("STRAGGLER maybe 1,2"));
  EXPECT_THAT(judge("abc", {{"01 12", 2}}), ElementsAre("STRAGGLER 1 on b"));
  EXPECT_THAT(judge("aaaa", {{"03 13 23", 2}}), ElementsAre("STRAGGLER 3 on a"));
  EXPECT_THAT(judge("aaaa", {{"13", 2}}), ElementsAre("STRAGGLER maybe 1,3 on a"));
  EXPECT_THAT(judge("aabbcc", {{"04 05 14 15 24 25 34 35", 2}}), ElementsAre("STRAGGLER 4,5 on c"));
  EXPECT_THAT(judge("aabbcc", {{"05 15 25 35", 2}}), ElementsAre("STRAGGLER 5 on c"));
}

TEST(Links, OneJustBelowTheThresholdClearsNobody) {
  EXPECT_THAT(judge("aaaa", {{"02 12", 1.5}, {"23", 1.3}}), ElementsAre("STRAGGLER 2 on a"));
  EXPECT_THAT(judge("abcd", {{"02 12", 1.5}, {"23", 1.3}}), ElementsAre("STRAGGLER 2 on c"));
  EXPECT_THAT(judge("aaaa", times({{"02", 3}, {"12 23", 2}}), times({{"02", 1.3}, {"12 23", 2}})),
              ElementsAre("STRAGGLER 2 on a"));
  EXPECT_THAT(judge("aaaa", {{"02", 1.5}, {"12 23", 1.3}}),
              ElementsAre("STRAGGLER maybe 0,2 on a"));
}

TEST(Links, ThoseThatMeetAreOneFinding) {
  EXPECT_THAT(judge("aaaa", {{"02 12", 2}}), ElementsAre("STRAGGLER maybe 0,1,2 on a"));
  EXPECT_THAT(judge("aaaaaa", {{"01 23", 3}, {"12", 2}}),
              ElementsAre("STRAGGLER maybe 0,1,2,3 on a"));
  EXPECT_THAT(judge("aabbcc", {{"02 03 12 13", 2}}), ElementsAre("STRAGGLER maybe 0,1,2,3"));
  EXPECT_THAT(judge("abcd", {{"01 23", 2}}),
              ElementsAre("STRAGGLER maybe 0,1", "STRAGGLER maybe 2,3"));
}

TEST(Links, OnlyASecondMeasurementMakesAFinding) {
  const Times slow = times({{"02 12 23", 2}});
  EXPECT_THAT(judge("abcd", slow, times({})), IsEmpty());
  LinkComparisons links = side_by_side("abcd", slow);
  EXPECT_THAT(blame(links), IsEmpty());
  for (const std::size_t index : find_open_links(links))
    links[index].retiming = LinkComparison::Retiming::failed;
  EXPECT_THAT(find_open_links(links), IsEmpty());
  EXPECT_THAT(blame(links), IsEmpty());
}

TEST(Links, AVerySlowHostDoesNotHideASlowOne) {
  const Times time = [](const Member& one, const Member& other) {
    const std::string hosts = one.host + other.host;
    if (one.host == other.host) return 1;
    return hosts.find('c') != std::string::npos ? 9 : hosts.find('e') != std::string::npos ? 2 : 1;
  };
  LinkComparisons links = side_by_side("aaaabbbbccccddddeeeeffff", time);
  EXPECT_EQ(time_open_links(links, time), 4);
  EXPECT_THAT(in_short(blame(links)),
              UnorderedElementsAre("STRAGGLER 8,9,10,11 on c", "STRAGGLER 16,17,18,19 on e"));
}

TEST(Links, AHostThatMetOnlyBadOnesIsNoCulprit) {
  EXPECT_THAT(judge("abcdef", {{"03 04 05", 0}, {"01 02 12 13 14 15 23 24 25", 2}}),
              UnorderedElementsAre("STRAGGLER 1 on b", "STRAGGLER 2 on c"));
}

// Each link of a bad replica is slow, by more or less, and any links may be untimed.
RC_GTEST_PROP(Links, NeverAccuseASoundHost, ()) {
  std::string hosts;
  const int on_each = *rc::gen::inRange(1, 4);
  for (int host = *rc::gen::inRange(3, 8); host > 0; --host)
    hosts.append(on_each, static_cast<char>('a' + host));
  const auto replica = rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, hosts.size()));
  const std::map<std::size_t, double> bad = {{*replica, *rc::gen::element(1.3, 1.4, 2.0)},
                                             {*replica, *rc::gen::element(1.4, 5.0)}};
  const auto slowness = [&](std::size_t id) { return bad.contains(id) ? bad.at(id) : 1; };
  std::vector<double> table;
  table.reserve(hosts.size() * hosts.size());
  for (std::size_t pair = 0; pair < hosts.size() * hosts.size(); ++pair) {
    table.push_back(*rc::gen::element(0.0, 1.0, 1.05) *
                    std::max(slowness(pair / hosts.size()), slowness(pair % hosts.size())));
  }
  const Times time = [&](const Member& one, const Member& other) {
    return table[one.id * hosts.size() + other.id];
  };
  LinkComparisons links = side_by_side(hosts, time);
  time_open_links(links, time);
  std::set<std::uint32_t> named;
  for (const pb::Finding& finding : blame(links)) {
    const auto is_bad = [&](std::uint32_t id) { return bad.contains(id); };
    RC_ASSERT(std::ranges::any_of(finding.replicas(), is_bad) ||
              std::ranges::any_of(finding.suspects(), is_bad));
    RC_ASSERT(on_each > 1 || std::ranges::all_of(finding.replicas(), is_bad));
    named.insert(finding.replicas().begin(), finding.replicas().end());
    named.insert(finding.suspects().begin(), finding.suspects().end());
  }
  for (const LinkComparison& one : links)
    RC_ASSERT(!is_slow(one) || named.contains(one.link.one.id) ||
              named.contains(one.link.other.id));
}

TEST(Links, FasterOnesByDesignAccuseNobody) {
  EXPECT_THAT(judge("aaaa", {{"01 23", 0.1}}), IsEmpty());
  EXPECT_THAT(judge("aabb", {{"01 23", 0.1}}), IsEmpty());
}

}  // namespace
}  // namespace shakedown
