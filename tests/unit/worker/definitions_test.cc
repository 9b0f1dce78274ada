#include <gtest/gtest.h>

#include <set>

#include "tests/support/models.h"
#include "tests/support/reference.h"
#include "worker/replica/ops/host_types.h"
#include "workloads/graph/node_builder.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

// One layer of each kind in the message, but for the blocks.
std::vector<pb::Layer> plain_layers() {
  const auto& kinds = *pb::Layer::descriptor()->FindOneofByName("kind");
  std::vector<pb::Layer> layers;
  for (int i = 0; i < kinds.field_count(); ++i) {
    pb::Layer layer;
    pb::Layer::GetReflection()->MutableMessage(&layer, kinds.field(i));
    if (!is_block(layer)) layers.push_back(layer);
  }
  return layers;
}

TEST(Definitions, AreOneForEachLayerOfTheMessageAndEachLoss) {
  std::multiset<std::string> wanted = {"mse", "cross_entropy"};
  for (const pb::Layer& layer : plain_layers()) wanted.insert(kind_name(layer));
  std::multiset<std::string> defined;
  for (const LayerDefinition& layer : all_layers()) defined.emplace(layer.name);
  EXPECT_EQ(defined, wanted);
}

// Returns the kinds of its layers.
std::set<std::string> expect_every_part(const pb::Train& train) {
  TestDevice cpu;
  std::set<std::string> kinds;
  const Graph graph = build_graph(train);
  for (const Node& node : graph.nodes) {
    SCOPED_TRACE(node.kind_name);
    const LayerDefinition& layer = *node.definition;
    kinds.insert(node.kind_name);
    const std::vector<std::int64_t> alignments(node.parameters.size(), 16);
    EXPECT_NE(cpu.device->make_op({graph, node, alignments}), nullptr);
    if (node.is_input()) continue;
    const bool has_gradient =
        !node.inputs.empty() && graph.source(node).needs_gradient && node.needs_gradient;
    EXPECT_TRUE(layer.reference.output);
    EXPECT_TRUE(layer.reference.input_gradient || !has_gradient || layer.passes_gradient_on);
    EXPECT_TRUE(!layer.reference.parameter_gradients.empty() || node.parameters.empty());
    EXPECT_TRUE(layer.reference.saved.size() <= node.saved.size() || node.is("linear"));
    EXPECT_TRUE(layer.pytorch.call || node.is_loss());
    EXPECT_TRUE(layer.pytorch.module || node.parameters.empty());
  }
  return kinds;
}

TEST(Definitions, EachHaveAKernelAReferenceAndAPytorchForm) {
  std::set<std::string> seen = expect_every_part(
      train_of("input: [6], layers: [{unused: {parameters: [{name: p, shape: 3}]}}]"));
  for (const LayerCase& model : layer_cases())
    seen.merge(expect_every_part(train_of(model.fields)));
  for (const pb::Layer& layer : plain_layers()) {
    if (seen.contains(kind_name(layer))) continue;
    SCOPED_TRACE(kind_name(layer) + " is tried without options, because layer_cases() lacks it");
    pb::Train train = train_of("input: [6], layers: [{linear: {out: 8}}]");
    *train.add_layers() = layer;
    expect_every_part(train);
    TestDevice cpu;
    expect_agreement_with_fp64(cpu, train);
  }
}

TEST(Definitions, ALayerWithoutOneOrWithoutAKernelIsAnError) {
  TestDevice cpu;
  Graph graph = build_graph(train_of("input: [4], layers: [{linear: {out: 2}}, relu]"));
  Node& relu = graph.nodes[2];
  EXPECT_TRUE(relu.is("relu"));
  EXPECT_FALSE(relu.is("tanh"));
  EXPECT_THROW(relu.is("rellu"), std::logic_error);
  EXPECT_THROW(relu.options<int>(), std::bad_any_cast);
  relu.kind_name = "rellu";
  EXPECT_THROW(cpu.device->make_op({graph, relu}), std::logic_error);
}

TEST(Engine, TakesNoOtherTypeForFloat) {
  const auto size = []<class T>() { return sizeof(T); };
  EXPECT_EQ(with_type<HostTypes>(DType::f32, size), 4);
  for (const DType type : {DType::f8, DType::i8, DType::i32, DType::word})
    EXPECT_THROW(with_type<HostTypes>(type, size), std::logic_error) << name_of(type);
}

TEST(Engine, GathersAChannelOfOneByteElements) {
  TestDevice cpu;
  std::array<std::uint8_t, 6> tensor = {1, 2, 3, 4, 5, 6};
  std::array<std::uint8_t, 3> channel{};
  cpu.device->engine().gather({tensor.data(), DType::f8, 6}, {3, 2, 1}, 1, 0,
                              {channel.data(), DType::f8, 3});
  EXPECT_EQ(channel, (std::array<std::uint8_t, 3>{2, 4, 6}));
}

}  // namespace
}  // namespace shakedown
