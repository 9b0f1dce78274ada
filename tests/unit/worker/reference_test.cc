// The sampled reference, and the search for a wrong element. layers_test.cc has the healthy
// controls.
#include "tests/support/reference.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <Eigen/Core>

#include "base/mix.h"
#include "tests/support/models.h"
#include "tests/support/stages.h"
#include "worker/replica/reference/comparison.h"
#include "worker/replica/step/held_tensor.h"

namespace shakedown {
namespace {

// With `spoil` done to the tensor of one probe.
pb::Comparison compare_with(StepRunner& runner, int probe,
                            const std::function<void(TensorView)>& spoil) {
  Reference reference(runner, 1);
  runner.run({}, {}, [&](const Stage& stage) {
    if (probe >= stage.first_probe && probe < stage.end_probe)
      spoil(runner.view(runner.plan().probes[probe].tensor));
    reference.compare(stage);
  });
  return reference.result();
}

void add_one_percent(TensorView tensor) {
  for (Index i = 0; i < tensor.elements; ++i) {
    if (tensor.type == DType::i32) tensor.as<std::int32_t>()[i] ^= 1;  // An id is right or wrong.
    if (tensor.type == DType::f32) tensor.as<float>()[i] *= 1.01F;
  }
}

// Returns how many tensors it has spoilt.
int expect_one_percent_rejected(const pb::Train& train) {
  TestDevice cpu;
  StepRunner runner(*cpu.device, build_graph(train), 0, cpu.attempt);
  const StepPlan& plan = runner.plan();
  int tried = 0;
  for (int probe = 0; plan.probes[probe].group == ComparisonGroup::same_shard; ++probe) {
    const Stage& stage = plan.stages[plan.probes[probe].stage];
    const std::string& name = plan.tensors[plan.probes[probe].tensor].name;
    if (stage.action == Action::generate || stage.action > Action::backward) continue;
    // These are drawn, passed on, not results of the passes, or zero but for rounding.
    const Node& node = runner.graph().nodes[stage.node];
    if (node.is_input() || name == "loss.target" || name.find("running") != std::string::npos ||
        name.ends_with(".mask") || name.ends_with(".dropout_key") || name == "conv1.bias.grad" ||
        (stage.action == Action::backward && node.passes_gradient_on())) {
      continue;
    }
    const pb::Comparison found = compare_with(runner, probe, add_one_percent);
    EXPECT_GT(found.error(), 1) << name;
    // The rows of a top_k are checked first, against its ids.
    EXPECT_EQ(plan.probes[found.probe()].stage, plan.probes[probe].stage) << name;
    EXPECT_TRUE(static_cast<int>(found.probe()) == probe || node.is("top_k")) << name;
    ++tried;
  }
  return tried;
}

TEST(Reference, BlamesNoLaterLayerForAnOverflow) {
  for (const LayerCase& layer : layer_cases()) {
    TestDevice cpu;
    StepRunner runner(*cpu.device, build_graph(train_of(layer.fields)), 0, cpu.attempt);
    for (const Action pass : {Action::forward, Action::backward}) {
      Reference reference(runner, 1);
      bool has_overflowed = false;
      runner.run({1}, {}, [&](const Stage& stage) {
        reference.compare(stage);
        if (stage.action != pass || has_overflowed) return;
        const TensorView result = runner.view(runner.plan().result_of(stage));
        has_overflowed = result.type == DType::f32;
        for (Index i = 0; has_overflowed && i < result.elements; i += 7)
          result.as<float>()[i] = INFINITY;
      });
      EXPECT_LE(reference.result().error(), 1)
          << layer.name << ": "
          << runner.plan().tensors[runner.plan().probes[reference.result().probe()].tensor].name;
    }
  }
}

TEST(Reference, RejectsAnErrorOfOnePercentInEveryResultOfEveryLayer) {
  EXPECT_GT(
      expect_one_percent_rejected(library_train("cnn", {"train.batch=2", "train.input=[3,8,8]"})),
      40);
  for (const LayerCase& layer : layer_cases()) {
    SCOPED_TRACE(layer.name);
    if (layer.name.starts_with("batch_norm")) continue;  // The bias before it has no gradient.
    EXPECT_GT(expect_one_percent_rejected(train_of(layer.fields)), 3);
  }
}

TEST(Reference, FollowsOneSampleThroughALargeLstm) {
  TestDevice cpu;
  const Graph graph =
      build_graph(train_of("input: [40, 64], batch: 110, layers: [{lstm: {hidden: 64}}]"));
  ASSERT_EQ(reference_scope(graph, graph.nodes[1]), ReferenceScope::one_sample);
  StepRunner runner(*cpu.device, graph, 0, cpu.attempt);
  EXPECT_LT(compare_with(runner, -1, {}).error(), 0.5);
  const int probe =
      runner.plan()
          .stages[find_stage(graph, runner.plan(), "lstm_0", Pass::forward).value_or(0)]
          .first_probe;
  EXPECT_GT(compare_with(runner, probe, add_one_percent).error(), 1);
}

TEST(Reference, SamplesLargeTensorsAndFindsASingleNanInASmallOne) {
  for (const std::string layout : {"train.layout=nchw", "train.layout=nhwc"}) {
    TestDevice cpu;
    StepRunner runner(
        *cpu.device,
        build_graph(library_train("cnn", {layout, "train.batch=48", "train.precision=bf16"})), 0,
        cpu.attempt);
    EXPECT_LT(compare_with(runner, -1, {}).error(), 0.5);
    const int stage = find_stage(runner.graph(), runner.plan(), "conv3", Pass::forward).value_or(0);
    const pb::Comparison found =
        compare_with(runner, runner.plan().stages[stage].first_probe,
                     [](TensorView tensor) { tensor.as<std::uint16_t>()[4711] = 0x7fff; });
    EXPECT_GT(found.error(), 1);
    EXPECT_EQ(found.element(), 4711);
  }
}

TEST(Decode, AgreesWithEigenOnEvery16BitNumber) {
  for (std::uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const auto narrow = static_cast<std::uint16_t>(bits);
    const auto same = [](float value) { return testing::NanSensitiveDoubleEq(value); };
    ASSERT_THAT(decode(DType::f16, bits), same(Eigen::numext::bit_cast<Eigen::half>(narrow)));
    ASSERT_THAT(decode(DType::bf16, bits), same(Eigen::numext::bit_cast<Eigen::bfloat16>(narrow)));
  }
}

RC_GTEST_PROP(HeldTensor, GivesBackOneChangedElementFromADigestButNeverInventsOne,
              (std::uint64_t key)) {
  const auto type = *rc::gen::element(DType::bf16, DType::f32, DType::f64);
  const Index elements = *rc::gen::inRange<Index>(16, 5000);
  const Index element = *rc::gen::inRange<Index>(0, elements);
  const std::uint64_t bits = (5ULL << *rc::gen::inRange<Index>(0, 8 * size_of(type) - 2));
  std::vector<std::uint64_t> words(elements);
  for (Index i = 0; i < elements; ++i) words[i] = derive(key, i);
  const TensorView tensor{words.data(), type, elements};
  TestDevice cpu;
  const HeldTensor right(*cpu.device, tensor);
  const auto after_changing = [&](Index which) {
    cpu.device->engine().alter(tensor, which, 0, bits);
    pb::Inspect request;
    request.set_other_digest(HeldTensor(*cpu.device, tensor).inspect({}).digest());
    return right.inspect(request);
  };
  const pb::Inspection::Change change = after_changing(element).change();
  RC_ASSERT(change.element() == static_cast<std::uint64_t>(element));
  RC_ASSERT((change.own_bits() ^ change.other_bits()) == bits);
  RC_ASSERT(!after_changing((element + 8) % elements).has_change());
}

}  // namespace
}  // namespace shakedown
