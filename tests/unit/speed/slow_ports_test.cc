#include "coordinator/diagnosis/speed/slow_ports.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "coordinator/planning/groups.h"
#include "tests/support/clusters.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

// The milliseconds of one of the links that run side by side.
using Fabric = std::function<double(const TestLink&, const std::vector<TestLink>&)>;
using Ends = std::function<bool(const Member&)>;

std::uint32_t node_of(const Member& member) { return member.id / 8; }

Ends on_leaf(std::uint32_t nodes) {
  return [=](const Member& member) { return member.rail == 3 && node_of(member) < nodes; };
}

bool leaves(const TestLink& link, const Ends& behind) {
  return behind(link.suspect) != behind(link.reference);
}

// Each port meets eight others of its rail, and then the search runs.
Findings search(std::uint32_t nodes, const Fabric& fabric, std::uint32_t ports = 8) {
  const DescribedCluster cluster = cluster_of("H100", nodes, ports, 3200.0 / ports);
  std::vector<Link> links;
  for (std::uint32_t round = 0; round < std::min(rounds_to_meet(nodes), 8U); ++round) {
    std::vector<TestLink> all;
    for (const Members& rail : form_groups(pb::Workload::RAILS, cluster.members)) {
      for (std::uint32_t rank = 0; rank < nodes; ++rank) {
        const std::uint32_t partner = partner_of({rank, nodes}, round);
        if (partner > rank) all.push_back({rail[rank], rail[partner]});
      }
    }
    for (const TestLink& one : all) {
      links.push_back({one.suspect, one.reference, fabric(one, all), false,
                       cluster.topology.between(one.suspect, one.reference)});
    }
  }
  const auto time = [&](const std::vector<TestLink>& all) {
    std::set<std::uint32_t> busy;
    std::vector<std::optional<double>> times;
    for (const TestLink& one : all) {
      EXPECT_TRUE(busy.insert(one.suspect.id).second && busy.insert(one.reference.id).second);
      times.emplace_back(fabric(one, all));
    }
    return times;
  };
  return find_slow_ports(compare_links(links, cluster.topology), cluster.topology, {}, time)
      .findings;
}

Fabric slow_at(const Ends& slow) {
  return [=](const TestLink& link, const auto& /*all*/) {
    return slow(link.suspect) || slow(link.reference) ? 20 : 10;
  };
}

// So many transfers can leave the switch at full speed.
Fabric with_uplinks(const Ends& behind, double uplinks) {
  return [=](const TestLink& link, const std::vector<TestLink>& all) {
    const auto leaving =
        std::ranges::count_if(all, [&](const TestLink& one) { return leaves(one, behind); });
    return leaves(link, behind) ? 10 * std::max(1.0, static_cast<double>(leaving) / uplinks) : 10;
  };
}

std::vector<std::uint32_t> rail_3_of(std::uint32_t nodes) {
  std::vector<std::uint32_t> ids(nodes);
  for (std::uint32_t node = 0; node < nodes; ++node) ids[node] = 8 * node + 3;
  return ids;
}

TEST(SlowPorts, AreNoneOnAHealthyFabric) {
  EXPECT_THAT(search(64, slow_at(on_leaf(0))), IsEmpty());
}

TEST(SlowPorts, OfOneLeafSwitchAreOneFinding) {
  for (const std::uint32_t nodes : {33, 40, 64, 128}) {
    // Only a port of another rail tells which of two switches has the slow uplinks.
    for (const Fabric& fabric : {slow_at(on_leaf(32)), with_uplinks(on_leaf(32), 0.5)}) {
      const Findings found = search(nodes, fabric);
      ASSERT_THAT(found, SizeIs(1)) << nodes;
      EXPECT_THAT(found[0].replicas(), testing::ElementsAreArray(rail_3_of(32))) << nodes;
      EXPECT_THAT(found[0].summary(), StartsWith("A slow leaf switch"));
    }
  }
}

TEST(SlowPorts, OnlyTogetherAreASwitchThatLacksUplinks) {
  const Findings found = search(128, with_uplinks(on_leaf(32), 8));
  ASSERT_THAT(found, SizeIs(1));
  EXPECT_EQ(found[0].severity(), pb::Finding::ERROR);
  EXPECT_THAT(found[0].summary(), StartsWith("A switch with slow uplinks"));
  EXPECT_THAT(found[0].replicas(), testing::ElementsAreArray(rail_3_of(32)));
}

TEST(SlowPorts, OfAFabricThatIsOversubscribedByDesignAreNoError) {
  for (const std::uint32_t nodes : {20, 32, 64}) {
    const Findings found =
        search(nodes, [](const TestLink& link, const std::vector<TestLink>& all) {
          double milliseconds = 0;
          for (const Member* end : {&link.suspect, &link.reference}) {
            const Ends on_its_leaf = [&](const Member& other) {
              return other.rail == end->rail && node_of(other) / 16 == node_of(*end) / 16;
            };
            milliseconds = std::max(milliseconds, with_uplinks(on_its_leaf, 4)(link, all));
          }
          return milliseconds;
        });
    for (const pb::Finding& finding : found)
      EXPECT_EQ(finding.severity(), pb::Finding::WARNING) << nodes;
  }
}

TEST(SlowPorts, AreFoundWithinTheirRailWhereRailsAreJoinedOnlyThinly) {
  const Findings found = search(6, [](const TestLink& link, const auto& all) {
    return link.suspect.rail != link.reference.rail ? 50 : slow_at(on_leaf(1))(link, all);
  });
  ASSERT_THAT(found, SizeIs(1));
  EXPECT_THAT(found[0].parts(), ElementsAre("0 port3"));
}

TEST(SlowPorts, OfAGpuWithSeveralAreTimedOneByOne) {
  const Findings found = search(
      2,
      [](const TestLink& link, const auto& /*all*/) {
        const bool uses_it = link.suspect.id == 11 ? link.port != "port6" : link.reference.id == 11;
        return uses_it ? 20 : 10;
      },
      16);
  ASSERT_THAT(found, SizeIs(1));
  EXPECT_THAT(found[0].parts(), ElementsAre("1 port7"));
}

RC_GTEST_PROP(SlowPorts, AreNamedAndNoOthers, ()) {
  const auto nodes = *rc::gen::inRange<std::uint32_t>(2, 12);
  const auto any = rc::gen::resize(100, rc::gen::inRange<std::uint32_t>(0, 8 * nodes));
  const std::set<std::uint32_t> slow = {*any, *any, *any};
  std::set<std::uint32_t> named;
  for (const pb::Finding& finding :
       search(nodes, slow_at([&](const Member& one) { return slow.contains(one.id); })))
    named.insert(finding.replicas().begin(), finding.replicas().end());
  RC_ASSERT(named == slow);
}

}  // namespace
}  // namespace shakedown
