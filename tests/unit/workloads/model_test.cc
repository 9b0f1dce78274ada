#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "base/errors.h"
#include "tests/support/models.h"
#include "workloads/graph/packing.h"
#include "workloads/plan/arena.h"
#include "workloads/plan/step_plan.h"
#include "workloads/spec/faults.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const Node& node_named(const Graph& graph, const std::string& name) {
  return graph.nodes.at(std::ranges::find(graph.nodes, name, &Node::name) - graph.nodes.begin());
}

TEST(Resnet, HasTorchvisionsParameterCounts) {
  const std::map<int, std::int64_t> counts = {
      {18, 11'689'512}, {34, 21'797'672}, {50, 25'557'032}, {101, 44'549'160}, {152, 60'192'808}};
  for (const auto& [depth, count] : counts) {
    EXPECT_EQ(build_graph(library_train("resnet34",
                                        {"train.layers.net.resnet.depth=" + std::to_string(depth)}))
                  .parameter_elements(),
              count);
  }
}

TEST(Resnet, HasTorchvisionsNamesAndShapes) {
  const Graph graph = build_graph(library_train("resnet50"));
  EXPECT_EQ(node_named(graph, "net.maxpool").shape, (Dims{64, 56, 56}));
  EXPECT_EQ(node_named(graph, "net.layer2.0.conv1").shape, (Dims{128, 56, 56}));
  EXPECT_EQ(node_named(graph, "net.layer2.0.downsample.1").shape, (Dims{512, 28, 28}));
  EXPECT_EQ(node_named(graph, "net.layer4.2.bn3").shape, (Dims{2048, 7, 7}));
}

TEST(GlobalBatch, IsSplitAsTorchChunkSplitsIt) {
  const auto shares = [](int batch, std::uint32_t replicas) {
    const pb::Train train = library_train("mlp", {"train.global_batch=" + std::to_string(batch)});
    Dims all(build_graph(train).replicas_used(replicas));
    for (std::uint32_t rank = 0; rank < all.size(); ++rank)
      all[rank] = build_graph(train, {rank, static_cast<std::uint32_t>(all.size())}).batch;
    return all;
  };
  EXPECT_EQ(shares(7, 4), (Dims{2, 2, 2, 1}));
  EXPECT_EQ(shares(9, 4), (Dims{3, 3, 3}));
  EXPECT_EQ(shares(13, 6), (Dims{3, 3, 3, 3, 1}));
  EXPECT_EQ(shares(2, 4), (Dims{1, 1}));
}

TEST(Packing, LeavesNoPaddingAndClosesABufferAfterTheTensorThatFillsIt) {
  // a.weight is 10 MiB less 20 bytes; a.bias takes the buffer to exactly 10 MiB.
  const Packing packing =
      pack(build_graph(train_of("input: [524287], layers: [{name: a, linear: {out: 5}}, {name: b, "
                                "linear: {out: 3}}, {name: bn, batch_norm: {}}]")));
  EXPECT_THAT(packing.buffer_bytes, testing::ElementsAre(10'485'760, 96, 24));
  const auto place = [&](const char* name) {
    return std::pair(packing.places.at(name).buffer, packing.places.at(name).offset);
  };
  EXPECT_EQ(place("a.bias"), std::pair(0, 10'485'740L));
  EXPECT_EQ(place("b.weight"), std::pair(1, 0L));
  EXPECT_EQ(place("bn.bias"), std::pair(1, 84L));
  EXPECT_EQ(place("bn.running_var"), std::pair(2, 12L));
}

TEST(Packing, FindsWhatWasMeasuredInPyTorch) {
  const Misalignment found =
      find_misalignment(build_graph(library_train("dataparallel-misaligned")))
          .value_or(Misalignment{});
  EXPECT_EQ(found.tensors, 38);
  EXPECT_TRUE(found.faults);
  EXPECT_EQ(found.tensor, "net.bn1.weight");
  EXPECT_EQ(found.remainder, 8);
  EXPECT_EQ(found.shifted_by, "link");
  EXPECT_EQ(found.shifted_by_bytes, 72);
}

Misalignment misalignment_of(const std::string& fields) {
  const std::string packed = "input: [4, 8, 8], layout: nhwc, replication: data_parallel, ";
  return find_misalignment(build_graph(train_of(packed + fields))).value_or(Misalignment{});
}

TEST(Packing, NamesTheLayerThatFaultsAndNotAnEarlierOneThatCudnnTolerates) {
  const std::string narrow =
      "{name: a, conv2d: {out: 3, kernel: 1}}, {name: narrow, batch_norm: {}}";
  const std::string both = narrow + ", {conv2d: {out: 8, kernel: 1}}, {name: wide, batch_norm: {}}";

  const Misalignment tolerated = misalignment_of("layers: [" + narrow + "]");
  EXPECT_EQ(tolerated.layer, "narrow");
  EXPECT_FALSE(tolerated.faults);

  const Misalignment faulting = misalignment_of("layers: [" + both + "]");
  EXPECT_EQ(faulting.tensor, "wide.weight");
  EXPECT_TRUE(faulting.faults);

  const Misalignment fp64 = misalignment_of("precision: fp64, layers: [" + both + "]");
  EXPECT_GT(fp64.tensors, 0);
  EXPECT_FALSE(fp64.faults);
}

TEST(Packing, FindsUnalignedRunningStatisticsBehindAlignedParameters) {
  // The two parameters of `pad` make up for those of `one`, but nothing does for its statistics.
  const Misalignment found = misalignment_of(
      "layers: [{conv2d: {out: 1, kernel: 1, bias: false}}, {name: one, batch_norm: {}}, "
      "{name: pad, conv2d: {out: 1, kernel: 1}}, {conv2d: {out: 8, kernel: 1}}, "
      "{name: bn, batch_norm: {}}]");
  EXPECT_TRUE(found.faults);
  EXPECT_EQ(found.tensor, "bn.running_mean");
  EXPECT_EQ(found.remainder, 8);
  EXPECT_EQ(found.shifted_by, "one");
  EXPECT_EQ(found.shifted_by_bytes, 8);
}

TEST(Packing, FindsNothingWhereCudnnWouldNotSeeIt) {
  EXPECT_FALSE(find_misalignment(build_graph(library_train("dataparallel-aligned"))));
  for (const char* change : {"train.replication=ddp", "train.layout=nchw", "train.engine=native",
                             "train.precision=bf16", "train.layers.link.conv2d.out=4"}) {
    EXPECT_FALSE(find_misalignment(build_graph(library_train("dataparallel-misaligned", {change}))))
        << change;
  }
}

TEST(Packing, HasASharedTensorOnceAndAnUnusedOneInItsPlace) {
  const Graph graph = build_graph(train_of(
      "input: [6], parameter_order: [spare, e], layers: [{name: e, embedding: {count: 5, out: 3}}, "
      "{name: out, linear: {out: 5}, weights: e, parameter_names: [shift]}, "
      "{name: spare, unused: {parameters: [{name: w, shape: 7}], buffers: [{name: b, shape: "
      "2}]}}]"));
  const Packing packing = pack(graph);
  EXPECT_EQ(graph.parameter_elements(), 7 + 15 + 5);
  EXPECT_THAT(packing.buffer_bytes, testing::ElementsAre(4 * 27, 4 * 2));
  EXPECT_EQ(packing.places.at("e.weight").offset, 4 * 7);
  EXPECT_EQ(packing.places.at("shift").offset, 4 * 22);
}

TEST(Packing, GoesByTheLayoutOfEachBatchNorm) {
  const auto hazard = [](const std::string& layout) {
    return find_misalignment(build_graph(train_of(
        "input: [5, 4, 4], layout: nhwc, replication: data_parallel, layers: [{conv2d: {out: 3, "
        "kernel: 1}}, {reshape: {shape: [12, 2, 2]}" +
        layout + "}, batch_norm]")));
  };
  EXPECT_TRUE(hazard(""));
  EXPECT_FALSE(hazard(", layout: nchw"));
}

TEST(Layers, AreRefusedWhereTheyDoNotFit) {
  const std::map<std::string, std::string> cases = {
      {"{reshape: {shape: [5, 5]}}", "reshape.shape: needs as many elements as [4, 3, 2]"},
      {"{reshape: {shape: [1, 1, 1, 1, 1, 1, 24]}}", "needs from 1 to 6 sizes"},
      {"{permute: {order: [0, 1, 1]}}", "permute.order: needs to list once"},
      {"{permute: {order: [1, 0]}}", "permute.order: needs to list once"},
      {"{slice: {axis: 3}}", "slice.axis: needs a value from 0 to 2"},
      {"{slice: {start: 2, length: 3}}", "slice.length: needs a value from 1 to 2"},
      {"{expand: {shape: [4, 6, 2]}}", "expand.shape: may differ only where"},
      {"{scale: {by: 1e300}}", "scale: needs numbers"},
      {"{relu: {}, layout: nchw}", "layout: relu keeps that of its input"},
      {"{flatten: {}, layout: plain}", "layout: is for three dimensions"},
      {"{slice: {}, layout: plain}, batch_norm", "needs [C, H, W] or [C]"},
      {"{name: b, slice: {}, layout: plain}, {add: {}, from: [a, b]}", "differ in their layout"},
      {"{input: {shape: 3}, from: [a]}", "from: input reads no layer"},
      {"{relu: {}, weights: a}", "weights: relu has none"},
      {"{conv2d: {out: 4, kernel: 1}, weights: b}", "weights: unknown earlier layer with weights"},
      {"{conv2d: {out: 4, kernel: 1}, weights: a}", "needs [4, 4, 1, 1] but \"a.weight\" is"},
      {"{batch_norm: {}, weights: a}", "shares all its tensors"},
      {"{batch_norm: {}, parameter_names: [w, b]}", "the layer has 4 tensors of its own"},
      {"{unused: {parameters: [{name: a.bias, shape: 1}]}}", "already named \"a.bias\""},
      {"{unused: {}}", "unused: needs parameters or buffers"},
      {"{opaque: {shape: 2, buffers: [{shape: 1}]}}", "opaque.buffers[0].name: needs from 1"},
      {"{conv2d: {out: 1, kernel: 2, dilation: 2}}", "does not fit"},
      {"{resnet: {depth: 18}, weights: a}", "a block takes no"}};
  for (const auto& [layers, message] : cases) {
    const std::string fields =
        "input: [5, 3, 2], layers: [{name: a, conv2d: {out: 4, kernel: 1}}, " + layers + "]";
    EXPECT_THAT([&] { train_of(fields); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
  }
}

TEST(StepPlan, PacksEveryReplicaButTheFirstAndRealignsOnlyAutocastCopies) {
  const Graph graph = build_graph(library_train("dataparallel-misaligned"));
  const auto remainder = [&](std::uint32_t replica, const char* name) {
    const StepPlan plan = plan_step(graph, replica);
    return plan.tensors
               .at(std::ranges::find(plan.tensors, name, &Tensor::name) - plan.tensors.begin())
               .offset %
           16;
  };
  EXPECT_EQ(remainder(0, "net.bn1.weight"), 0);
  EXPECT_EQ(remainder(3, "net.bn1.weight"), 8);
  EXPECT_EQ(remainder(3, "net.conv1.weight"), 8);
  EXPECT_EQ(remainder(3, "net.conv1.weight.autocast"), 0);
}

TEST(StepPlan, DigestsEveryTensor) {
  const StepPlan plan = plan_step(build_graph(library_train("resnet34")), 0);
  std::multiset<TensorId> probed;
  for (const Probe& probe : plan.probes) probed.insert(probe.tensor);
  for (TensorId id = 0; id < std::ssize(plan.tensors); ++id) {
    const std::string& name = plan.tensors[id].name;
    if (name.ends_with(".summed")) continue;  // A slice of a bucket that is digested whole.
    // A weight: when drawn, after the backward pass, and after the optimiser.
    EXPECT_GE(probed.count(id), name.ends_with(".weight") ? 3 : 1) << name;
  }
}

TEST(StepPlan, SendsBucketsWhileTheBackwardPassGoesOn) {
  const StepPlan plan = plan_step(build_graph(library_train("resnet34")), 0);
  std::string order;
  for (const Stage& stage : plan.stages) {
    const char letter = stage.action == Action::backward  ? 'b'
                        : stage.action == Action::send    ? 's'
                        : stage.action == Action::receive ? 'r'
                                                          : '\0';
    if (letter != '\0' && !order.ends_with(letter)) order += letter;
  }
  EXPECT_EQ(order, "bsbsbsbsbsr");
}

RC_GTEST_PROP(Arena, NeverOverlapsBlocksThatAreAliveTogether, ()) {
  std::vector<Block> blocks(*rc::gen::inRange(1, 60));
  for (Block& block : blocks) {
    block = {*rc::gen::inRange(1, 3000), *rc::gen::inRange(0, 30)};
    block.last_use = block.first_use + *rc::gen::inRange(0, 8);
  }
  const std::int64_t size = lay_out(blocks);
  for (const Block& a : blocks) {
    RC_ASSERT(a.offset % kArenaAlignment == 0 && a.offset + a.bytes <= size);
    for (const Block& b : blocks) {
      const bool together = &a != &b && a.first_use <= b.last_use && b.first_use <= a.last_use;
      RC_ASSERT(!together || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
    }
  }
}

TEST(Arena, ReusesTheMemoryOfDeadBlocks) {
  std::vector<Block> blocks = {{256, 0, 0}, {256, 0, 1}, {512, 2, 2}};
  EXPECT_EQ(lay_out(blocks), 512);
}

PlacedFault place(const std::string& text, std::uint64_t seed = 1) {
  return place_faults({parse_fault(text)},
                      {load("mlp").workloads[0].spec, load("cnn").workloads[0].spec}, {3}, seed,
                      std::chrono::seconds(60))
      .at(0);
}

TEST(Faults, GoToTheFirstWorkloadThatHasTheLayer) {
  const PlacedFault placed = place("flip:replica=2,step=29,layer=bn2,pass=BACKWARD,bit=31");
  EXPECT_EQ(placed.workload, 1);
  EXPECT_THAT(placed.fault.ShortDebugString(),
              HasSubstr(R"(replica: 2 step: 29 layer: "bn2" pass: BACKWARD bit: 31)"));
}

TEST(Faults, DrawWhatIsLeftOutFromTheSeed) {
  std::set<std::string> layers;
  for (std::uint64_t seed = 0; seed < 60; ++seed)
    layers.insert(place("flip:replica=1", seed).fault.layer());
  EXPECT_EQ(layers.size(), 7);
  EXPECT_EQ(place("flip", 5).fault.DebugString(), place("flip", 5).fault.DebugString());
}

TEST(Faults, ArePrintedAsTheyAreReadAndOnlyLastingOnesReachLaterWorkloads) {
  for (const std::string kind :
       {"flip", "nan", "stuck", "flip-weight", "corrupt-send", "corrupt-receive", "illegal-access",
        "crash", "hang", "slow", "oom"}) {
    const PlacedFault placed = place(kind);
    const std::string text = format_fault(placed.fault);
    EXPECT_THAT(text, testing::StartsWith(kind + ":replica="));
    EXPECT_EQ(format_fault(place(text, 2).fault), text);
    const bool lasting =
        kind == "stuck" || kind.starts_with("corrupt") || kind == "slow" || kind == "oom";
    EXPECT_EQ(faults_of({placed}, 1).size(), lasting ? 1 : 0) << kind;
  }
  EXPECT_EQ(place("hang").fault.seconds(), 70);
}

TEST(Faults, AreRefusedIfTheyCouldNotAct) {
  const std::map<std::string, std::string> cases = {
      {"flop:replica=1", R"(did you mean "flip"?)"},
      {"flip:replcia=1", R"(did you mean "replica"?)"},
      {"flip:replica", "needs KEY=VALUE"},
      {"flip:step=1,step=2", "duplicate key"},
      {"flip:pass=sideways", "pass: unknown value"},
      {"flip:replica=3", "replicas 0 to 2"},
      {"flip:step=30", "steps 0 to 29"},
      {"flip:bit=32", "bits 0 to 31"},
      {"flip:layer=conv_1", R"(did you mean "conv1"?)"},
      {"flip:layer=input,pass=backward", "has no backward pass"},
      {"flip-weight:layer=relu", "has no weight"},
      {"corrupt-send:bit=32", "bits 0 to 31"},
      {"crash:bit=1", "unknown key"},
      {"slow:factor=nan", "factor: needs a number"},
      {"hang:seconds=0", "seconds: needs a whole number from 1"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT([&] { place(refused.first); },
                ThrowsMessage<InputError>(HasSubstr(refused.second)));
  }
}

}  // namespace
}  // namespace shakedown
