#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "coordinator/diagnosis/causes/remedies.h"
#include "coordinator/repro/shrinker.h"
#include "tests/support/models.h"
#include "workloads/graph/packing.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

using testing::ElementsAre;

// Returns the smallest, and counts the trials.
FailingCase shrink(Shrinker shrinker, const std::function<bool(const FailingCase&)>& fails,
                   int& trials) {
  for (trials = 0; trials < 200; ++trials) {
    const std::vector<SmallerCase> proposals = shrinker.propose(1);
    if (proposals.empty()) break;
    shrinker.record(proposals[0], fails(proposals[0].result));
  }
  return shrinker.smallest();
}

std::vector<std::string> names_of(const FailingCase& specimen) {
  std::vector<std::string> names;
  for (const pb::Layer& layer : specimen.train.layers()) names.push_back(layer.name());
  return names;
}

bool faults(const pb::Train& train) {
  const std::optional<Misalignment> hazard = find_misalignment(build_graph(train));
  return hazard && hazard->faults;
}

TEST(SpeltOut, AModelKeepsItsLayersAndItsPacking) {
  const pb::Train train = library_train("dataparallel-misaligned");
  const Graph before = build_graph(train);
  const Graph after = build_graph(tidy_up(spell_out(train)));
  ASSERT_EQ(after.nodes.size(), before.nodes.size());
  for (std::size_t i = 0; i < after.nodes.size(); ++i) {
    EXPECT_EQ(after.nodes[i].name, before.nodes[i].name);
    EXPECT_EQ(after.nodes[i].inputs, before.nodes[i].inputs);
  }
  const Packing packing = pack(after);
  for (const auto& [name, place] : pack(before).places)
    EXPECT_EQ(packing.places.at(name).offset, place.offset) << name;
  EXPECT_THAT(declarations(train), ElementsAre("link", "net", "head"));
  EXPECT_THAT(
      declarations(train_of("input: [3, 32, 32], layers: [{resnet: {depth: 18}}, layer_norm]")),
      ElementsAre("resnet_0", "layer_norm_1"));
}

TEST(Shrinker, TakesOneTrialWhereThePackingExplainsTheFault) {
  const pb::Train train = library_train("dataparallel-misaligned");
  int trials = 0;
  const FailingCase smallest = shrink(
      {train, 4, "net.bn1", true}, [](const FailingCase& one) { return faults(one.train); },
      trials);
  EXPECT_THAT(names_of(smallest), ElementsAre("net.bn1", "link"));
  EXPECT_EQ(smallest.replicas, 2);
  EXPECT_EQ(trials, 1);
}

TEST(Shrinker, KeepsOnlyTheTensorsOfALayerThatCannotReadTheFailingOne) {
  const pb::Train train = train_of(
      "input: [64, 5], layout: nhwc, replication: data_parallel, layers: [{name: link, linear: "
      "{out: 3}}, {permute: {order: [1, 0]}}, {reshape: {shape: [3, 8, 8]}}, {conv2d: {out: 16, "
      "kernel: 1}}, {name: bn, batch_norm: {}}, relu]");
  int trials = 0;
  const FailingCase smallest = shrink(
      {train, 4, "bn", true}, [](const FailingCase& one) { return faults(one.train); }, trials);
  EXPECT_THAT(names_of(smallest), ElementsAre("bn", "link"));
  EXPECT_EQ(
      find_misalignment(build_graph(smallest.train)).value_or(Misalignment{}).shifted_by_bytes, 72);
}

TEST(Shrinker, GoesByTheTrialsWhereThePredictionIsWrong) {
  const auto fails = [](const FailingCase& one) {
    return one.replicas > 1 && faults(one.train) && build_graph(one.train).nodes[0].shape[1] > 20;
  };
  int trials = 0;
  const FailingCase smallest =
      shrink({library_train("dataparallel-misaligned"), 4, "net.bn1", true}, fails, trials);
  EXPECT_TRUE(fails(smallest));
  EXPECT_LE(smallest.train.layers_size(), 3);
  EXPECT_LE(smallest.train.input(1), 40);
}

TEST(Shrinker, KeepsJustTheLayersThatTheFailureNeeds) {
  const auto fails = [](const FailingCase& one) {
    return std::ranges::count(names_of(one), "net.layer1.0.conv2") > 0;
  };
  int trials = 0;
  const FailingCase smallest =
      shrink({library_train("resnet34"), 8, "net.layer3.1.bn2", false}, fails, trials);
  EXPECT_THAT(names_of(smallest), ElementsAre("net.layer1.0.conv2", "net.layer3.1.bn2"));
  EXPECT_EQ(smallest.replicas, 1);
  EXPECT_EQ(smallest.train.batch(), 2);
  EXPECT_LE(trials, 40);
}

pb::Train draw_model() {
  std::vector<std::string> layers;
  std::vector<std::string> order;
  const auto add = [&](const std::string& kind) {
    const std::string name = fmt::format("n{}", layers.size());
    layers.push_back(fmt::format("{{name: {}, {}}}", name, kind));
    order.insert(order.begin() + *rc::gen::resize(100, rc::gen::inRange<int>(
                                                           0, static_cast<int>(order.size()) + 1)),
                 name);
  };
  for (int left = *rc::gen::inRange(2, 9); left > 0; --left) {
    add(fmt::format("conv2d: {{out: {}, kernel: {}, padding: 1, bias: {}}}",
                    *rc::gen::element(3, 5, 6, 8, 12, 32), *rc::gen::element(1, 3),
                    *rc::gen::element(true, false)));
    add(*rc::gen::element("batch_norm: {}", "batch_norm: {}", "layer_norm: {}", "relu: {}"));
  }
  add("flatten: {}");
  add(fmt::format("linear: {{out: {}}}", *rc::gen::element(1, 4, 7)));
  return train_of(
      fmt::format("input: [{}, 6, 6], layout: nhwc, replication: data_parallel, layers: [{}], "
                  "parameter_order: [{}]",
                  *rc::gen::element(3, 4), fmt::join(layers, ", "), fmt::join(order, ", ")));
}

RC_GTEST_PROP(AnyMisalignedModel, HasAnOrderThatCuresItAndShrinksToThreeLayers, ()) {
  const pb::Train train = draw_model();
  const std::optional<Misalignment> hazard = find_misalignment(build_graph(train));
  if (!hazard || !hazard->faults) RC_DISCARD("it does not fault");
  const auto is_cured = [&](const pb::Train& sick) {
    const std::optional<Remedy> fix = make_remedy(Remedy::Kind::order, sick, 2, hazard->layer);
    return fix && !faults(fix->train);
  };
  RC_ASSERT(is_cured(train));

  int trials = 0;
  const FailingCase smallest = shrink(
      {train, 2, hazard->layer, true}, [](const FailingCase& one) { return faults(one.train); },
      trials);
  RC_LOG() << train.ShortDebugString() << "\n" << smallest.train.ShortDebugString();
  RC_ASSERT(smallest.train.layers_size() <= 3);
  RC_ASSERT(is_cured(smallest.train));
}

}  // namespace
}  // namespace shakedown
