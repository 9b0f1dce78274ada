#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "base/errors.h"
#include "base/ranges.h"
#include "tests/support/models.h"
#include "workloads/kinds/kind.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using HostSizes = std::vector<std::uint32_t>;

pb::Train with_experts(const std::string& fields) {
  return train_of(fields +
                  ", input: [4, 8], layers: [{name: net, llama: {layers: 3, heads: 2, "
                  "feedforward: 4, experts: 16}}]");
}

TEST(Sharding, TakesTheNextSizeThatDividesTheReplicas) {
  const auto sizes = [](const std::string& fields, const HostSizes& hosts) {
    const Sharding sharding = choose_sharding(build_graph(with_experts(fields)), hosts);
    return HostSizes{sharding.shards, sharding.experts};
  };
  EXPECT_EQ(sizes("replication: fsdp", {8, 8}), (HostSizes{16, 1}));
  EXPECT_EQ(sizes("replication: hsdp", {8, 8, 8}), (HostSizes{8, 1}));
  EXPECT_EQ(sizes("replication: hsdp", {8, 8, 7}), (HostSizes{23, 1}));
  EXPECT_EQ(sizes("replication: hsdp", {6}), (HostSizes{3, 1}));
  EXPECT_EQ(sizes("expert_parallel: 4", {8}), (HostSizes{1, 4}));
  EXPECT_EQ(sizes("expert_parallel: 4", {7}), (HostSizes{1, 7}));
  EXPECT_EQ(sizes("expert_parallel: 4", {2}), (HostSizes{1, 2}));
  EXPECT_EQ(sizes("expert_parallel: 4", {17}), (HostSizes{1, 1}));
  EXPECT_EQ(sizes("replication: hsdp, expert_parallel: 16", {8, 8, 8, 8}), (HostSizes{8, 16}));
}

RC_GTEST_PROP(Sharding, RotatesWholeGroupsAndGivesEachRoleToThreeReplicas, ()) {
  Graph graph = build_graph(with_experts("replication: fsdp"));
  graph.gathers_weights = *rc::gen::arbitrary<bool>();
  graph.hybrid = graph.gathers_weights && *rc::gen::arbitrary<bool>();
  graph.expert_parallel = *rc::gen::inRange(2U, 17U);
  const HostSizes hosts(*rc::gen::inRange(1, 7), *rc::gen::inRange(1U, 9U));
  const Sharding sharding = choose_sharding(graph, hosts);
  const std::uint32_t rank = *rc::gen::inRange(0U, sharding.replicas);
  const std::uint32_t first_turn = *rc::gen::inRange(0U, 2U);
  std::set<std::uint32_t> roles;
  std::set<std::uint32_t> their_hosts;
  for (std::uint32_t turn = first_turn; turn < first_turn + 3; ++turn) {
    const Rotation role_of = sharding.in_turn(turn);
    roles.insert(role_of(rank));
    their_hosts.insert(role_of(rank) / hosts[0]);
    for (const Participants kind :
         {Participants::shards, Participants::copies, Participants::expert_shards,
          Participants::expert_copies, Participants::experts}) {
      const RankGroup group = sharding.group(kind);
      const Rotation place_of = sharding.from_to(rank, role_of(rank)).within(group);
      for (std::uint32_t place = 0; place < group.size; ++place)
        RC_ASSERT(role_of(group.member(rank, place)) ==
                  group.member(role_of(rank), place_of(place)));
    }
  }
  RC_ASSERT(roles.size() == std::min(sharding.replicas, 3U));
  RC_ASSERT(hosts.size() == 1 || sharding.host != hosts[0] || their_hosts.size() > 1);
}

// The coordinator judges every trial by the plan of a lone replica.
TEST(ShardedPlan, HasTheSameProbesForAnyNumberOfReplicas) {
  for (const char* fields : {"replication: fsdp", "expert_parallel: 4, precision: bf16",
                             "replication: hsdp, expert_parallel: 2, reduce: bf16"}) {
    const auto probes = [&](const HostSizes& hosts) {
      const StepPlan plan = plan_training(with_experts(fields), hosts).second;
      return mapped(plan.probes, [&](const Probe& probe) {
        return std::tuple{plan.tensors[probe.tensor].name, probe.stage, probe.group};
      });
    };
    for (const HostSizes& hosts : {HostSizes{3}, HostSizes{4, 4}})
      EXPECT_EQ(probes(hosts), probes({1})) << fields;
  }
}

TEST(ShardedPlan, GathersABlockAheadAndScattersABlockBehind) {
  const auto [graph, plan] = plan_training(with_experts("replication: fsdp"), {4});
  std::string order;
  for (const Stage& stage : plan.stages) {
    const bool gathers = stage.pass == Pass::all_gather;
    const char letter = stage.action == Action::send      ? (gathers ? 'G' : 'S')
                        : stage.action == Action::receive ? (gathers ? 'g' : 's')
                        : stage.runs_a_layer()            ? '-'
                                                          : ' ';
    if (letter != ' ' && (letter != '-' || !order.ends_with('-'))) order += letter;
  }
  // A capital starts a collective, and the small letter waits for it.
  EXPECT_EQ(order, "GGg-Gg-Gg-SGg-Ssg-Sss");
}

TEST(ShardedPlan, KeepsAQuarterOfTheStateOnFourReplicasAndGathersLittle) {
  for (const char* name : {"llama-fsdp", "moe-parallel"}) {
    const StepPlan sharded = plan_training(library_train(name), {4}).second;
    const pb::Train whole =
        library_train(name, {"train.replication=ddp", "train.expert_parallel=1"});
    const auto of_ddp = static_cast<double>(plan_training(whole, {4}).second.state_bytes);
    EXPECT_NEAR(static_cast<double>(sharded.state_bytes) / of_ddp, 0.25, 0.01) << name;
    EXPECT_GT(sharded.gathered_bytes, 0) << name;
    EXPECT_LT(static_cast<double>(sharded.state_bytes + sharded.gathered_bytes) / of_ddp, 0.35)
        << name;
  }
}

TEST(ShardedPlan, FitsAllOfLlamaOnEightGpusButNotOnOne) {
  pb::Workload llama = load("llama-fsdp").workloads[0].spec;
  EXPECT_NEAR(static_cast<double>(build_graph(llama.train()).parameter_elements()), 8.03e9, 1e7);
  EXPECT_THAT(fit(llama, 80ULL << 30, {8}), testing::MatchesRegex("train.batch=[12]"));
  EXPECT_THAT(fit(llama, 80ULL << 30, {1}), testing::HasSubstr("llama.layers="));
}

TEST(Sharding, RefusesWhatItCannotDealOut) {
  const std::string linear = "input: [4], layers: [{linear: {out: 2}}], ";
  const std::string rows =
      "expert_parallel: 2, input: [4], layers: [{name: r, linear: {out: 2}}, {name: k, top_k: "
      "{top: 1}}, {name: d, dispatch: {}, from: [input, k]}, {grouped_linear: {out: 4}, from: [d, "
      "k]}, {name: n, layer_norm: {}}, {combine: {}, from: [n, r, k]}]";
  for (const auto& [fields, words] :
       {std::pair{linear + "expert_parallel: 2", "needs a layer with experts"},
        {linear + "expert_parallel: 0", "expert_parallel"},
        {linear + "replication: data_parallel, reduce: bf16", "needs replication: ddp"},
        {linear + "replication: fsdp, global_batch: 8", "needs equal batches"},
        {"expert_parallel: 4, input: [4], layers: [{experts: {count: 3, top: 1, hidden: 2}}]",
         "has only 3 experts"},
        {rows, "reads the rows of experts"}}) {
    const std::string text = fields;
    EXPECT_THAT([&] { train_of(text); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(words)));
  }
}

}  // namespace
}  // namespace shakedown
