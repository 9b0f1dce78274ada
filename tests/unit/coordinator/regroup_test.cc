#include <gmock/gmock.h>

#include <bit>
#include <set>

#include "coordinator/planning/groups.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using Kind = Location::Kind;
using Fails = std::function<bool(const Members&)>;

Members cluster(std::uint32_t hosts, std::uint32_t each) {
  Members members;
  for (std::uint32_t id = 0; id < hosts * each; ++id)
    members.push_back({id, std::to_string(id / each)});
  return members;
}

bool has(const Members& group, std::uint32_t id) { return contains(ids_of(group), id); }
bool has_host(const Members& group, std::uint32_t host) {
  return std::ranges::count(group, std::to_string(host), &Member::host) > 0;
}

// Each fault shows only where there is a peer to talk to.
Fails bad_device(std::uint32_t id) {
  return [=](const Members& group) { return group.size() > 1 && has(group, id); };
}
Fails bad_adapter(std::uint32_t id) {
  return [=](const Members& group) { return by_host(group).size() > 1 && has(group, id); };
}
Fails bad_host_link(std::uint32_t host) {
  return [=](const Members& group) { return by_host(group).size() > 1 && has_host(group, host); };
}
Fails bad_pair(std::uint32_t a, std::uint32_t b) {
  return [=](const Members& group) { return has_host(group, a) && has_host(group, b); };
}
Fails bad_ring_edge(std::uint32_t a, std::uint32_t b) {
  return [=](const Members& group) {
    for (std::size_t i = 0; i < group.size(); ++i) {
      if (std::set{group[i].id, group[(i + 1) % group.size()].id} == std::set{a, b}) return true;
    }
    return false;
  };
}

std::pair<Kind, ReplicaIds> search(const Members& members, const Fails& fails,
                                   const Members& others = {}) {
  std::size_t tries = 0;
  const Location found = regroup(members, others, [&](const std::vector<Members>& groups) {
                           std::vector<bool> failed(groups.size());
                           std::transform(groups.begin(), groups.end(), failed.begin(), fails);
                           tries += groups.size();
                           return failed;
                         }).value_or(Location{});
  EXPECT_LE(tries, 2 * std::bit_width(members.size()) + 12);
  return {found.kind, ids_of(found.members)};
}

std::pair<Kind, ReplicaIds> at(Kind kind, const ReplicaIds& replicas) { return {kind, replicas}; }

TEST(Regrouping, FindsEveryDeviceAdapterHostAndPair) {
  for (const std::uint32_t hosts : {3, 4, 7}) {
    const Members members = cluster(hosts, 3);
    for (std::uint32_t id = 0; id < members.size(); ++id) {
      EXPECT_EQ(search(members, bad_device(id)), at(Kind::device, {id}));
      EXPECT_EQ(search(members, bad_adapter(id)), at(Kind::host_link, {id}));
    }
    for (std::uint32_t a = 0; a < hosts; ++a) {
      EXPECT_EQ(search(members, bad_host_link(a)),
                at(Kind::host_link, {3 * a, 3 * a + 1, 3 * a + 2}));
      for (std::uint32_t b = a + 1; b < hosts; ++b)
        EXPECT_EQ(search(cluster(hosts, 1), bad_pair(a, b)), at(Kind::pair, {a, b}));
    }
  }
}

TEST(Regrouping, NamesTheCommonEndOfTwoBrokenLinks) {
  const Fails both = [](const Members& group) {
    return bad_pair(1, 2)(group) || bad_pair(2, 3)(group);
  };
  EXPECT_EQ(search(cluster(4, 1), both), at(Kind::host_link, {2}));
}

TEST(Regrouping, FindsALinkThatOnlyNeighboursInARingUse) {
  for (const Members& members : {cluster(1, 8), cluster(8, 1)}) {
    for (std::uint32_t a = 0; a < 7; ++a)
      EXPECT_EQ(search(members, bad_ring_edge(a, a + 1)), at(Kind::pair, {a, a + 1}));
    EXPECT_EQ(search(members, bad_ring_edge(0, 7)), at(Kind::pair, {0, 7}));
  }
}

TEST(Regrouping, FindsALinkThatOnlyTheWholeGroupsTreeUses) {
  for (const Members& members : {cluster(1, 7), cluster(8, 1)}) {
    const auto locate = [&](bool pair_fails) {
      const auto fails = [&](const Members& group) {
        return group.size() == members.size() || (pair_fails && ids_of(group) == ReplicaIds{2, 5});
      };
      const Location found = regroup(members, {}, [&](const std::vector<Members>& groups) {
                               std::vector<bool> failed(groups.size());
                               std::transform(groups.begin(), groups.end(), failed.begin(), fails);
                               return failed;
                             }).value_or(Location{});
      return at(found.kind, ids_of(found.members));
    };
    EXPECT_EQ(locate(true), at(Kind::pair, {2, 5}));
    EXPECT_EQ(locate(false), at(Kind::unknown, ids_of(members)));
  }
}

TEST(Regrouping, DecidesOnAReceiverThatIsWrongAgainAndAgain) {
  const auto after = [](const std::string& words, std::size_t group) {
    return in_short({doubt_the_receiver(parse<pb::Finding>("replicas: 2 " + words), group)})[0];
  };
  EXPECT_EQ(after("kind: COLLECTIVE_CORRUPTION cause: DEVICE", 4), "COLLECTIVE_CORRUPTION maybe 2");
  EXPECT_EQ(after("kind: COLLECTIVE_CORRUPTION cause: DEVICE", 1), "COLLECTIVE_CORRUPTION 2");
  EXPECT_EQ(after("kind: COLLECTIVE_CORRUPTION cause: TRANSIENT", 4), "COLLECTIVE_CORRUPTION 2");
  EXPECT_EQ(after("kind: SILENT_CORRUPTION cause: DEVICE", 4), "SILENT_CORRUPTION 2");
}

TEST(Regrouping, TakesLogarithmicallyManyTrialsAmongTenThousand) {
  const Members members = cluster(1250, 8);
  EXPECT_EQ(search(members, bad_device(4711)), at(Kind::device, {4711}));
  EXPECT_EQ(search(members, bad_pair(17, 1100)).second.size(), 16);
}

TEST(Regrouping, NamesNobodyWithoutAGroupThatPasses) {
  const Fails everything = [](const Members& group) { return group.size() > 1; };
  for (const Members& members : {cluster(1, 5), cluster(5, 1), cluster(4, 4)})
    EXPECT_EQ(search(members, everything).first, Kind::unknown);
  EXPECT_EQ(search(cluster(2, 1), bad_host_link(1)), at(Kind::either, {0, 1}));
  EXPECT_EQ(search(cluster(2, 1), bad_host_link(1), {{2, "2"}}), at(Kind::host_link, {1}));
  EXPECT_FALSE(regroup(cluster(4, 1), {}, [](const auto&) { return std::nullopt; }));
}

TEST(Regrouping, NamesOneOfTwoBadDevicesAndNoGoodOne) {
  for (std::uint32_t a = 0; a < 8; ++a) {
    for (std::uint32_t b = a + 1; b < 8; ++b) {
      const auto [kind, found] = search(cluster(1, 8), [&](const Members& group) {
        return bad_device(a)(group) || bad_device(b)(group);
      });
      EXPECT_EQ(kind, Kind::device) << a << " " << b;
      EXPECT_THAT(found, ElementsAre(testing::AnyOf(a, b)));
    }
  }
}

std::vector<ReplicaIds> groups(pb::Workload::Groups kind, const std::string& hosts) {
  std::vector<ReplicaIds> ids;
  for (const Members& group : form_groups(kind, members_on(hosts))) ids.push_back(ids_of(group));
  return ids;
}

TEST(Groups, HoldEveryReplicaOnceHoweverTheRanksAreDealt) {
  using Ids = std::vector<ReplicaIds>;
  EXPECT_EQ(groups(pb::Workload::ALL, "abab"), (Ids{{0, 1, 2, 3}}));
  EXPECT_EQ(groups(pb::Workload::NODE, "abab"), (Ids{{0, 2}, {1, 3}}));
  EXPECT_EQ(groups(pb::Workload::RAILS, "abbaa"), (Ids{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(groups(pb::Workload::PAIRS, "abcdea"), (Ids{{0, 1, 5}, {2, 3, 4}}));
  EXPECT_EQ(groups(pb::Workload::PAIRS, "aaaa"), (Ids{{0, 1}, {2, 3}}));
  EXPECT_EQ(groups(pb::Workload::PAIRS, "a"), (Ids{{0}}));
}

}  // namespace
}  // namespace shakedown
