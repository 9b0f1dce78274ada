#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <limits>

#include "tests/support/models.h"
#include "tests/support/reference.h"
#include "tests/support/rounds.h"

namespace shakedown {
namespace {

using Words = std::vector<std::uint32_t>;

std::uint64_t probe(const void* data, std::size_t bytes, Probe::Kind kind = Probe::Kind::digest) {
  std::uint64_t result = 0;
  const ProbeTask task{data, static_cast<Index>(bytes), kind, &result};
  TestDevice().device->probe({&task, 1}, {});
  return result;
}

std::uint32_t checksum(const Words& words) {
  return probe(words.data(), 4 * words.size(), Probe::Kind::checksum);
}

RC_GTEST_PROP(Digest, ChangesWithAnyBitAndWithOrderButNotWithAlignment,
              (std::vector<std::uint16_t> values)) {
  RC_PRE(!values.empty());
  const auto digest = [&] { return probe(values.data(), 2 * values.size()); };
  const std::uint64_t before = digest();
  const std::vector<std::uint16_t> original = values;

  values.insert(values.begin(), 0);
  RC_ASSERT(probe(&values[1], 2 * original.size()) == before);
  values = original;
  std::ranges::reverse(values);
  RC_ASSERT(values == original || digest() != before);
  values = original;
  values[*rc::gen::inRange<std::size_t>(0, values.size())] ^= 1U << *rc::gen::inRange(0, 16);
  RC_ASSERT(digest() != before);
}

TEST(Digest, SeesTwoSignFlipsThatALinearSumWouldCancel) {
  std::vector<double> values(64, 1.0);
  const std::uint64_t before = probe(values.data(), 512);
  values[3] = values[40] = -1;
  EXPECT_NE(probe(values.data(), 512), before);
}

RC_GTEST_PROP(Checksum, OfASumIsTheSumOfTheChecksumsAndChangesWithAnyBit, (const Words& a)) {
  RC_PRE(!a.empty());
  const auto b = *rc::gen::container<Words>(a.size(), rc::gen::arbitrary<std::uint32_t>());
  Words sum = a;
  for (std::size_t i = 0; i < a.size(); ++i) sum[i] += b[i];
  RC_ASSERT(checksum(sum) == checksum(a) + checksum(b));
  sum[*rc::gen::inRange<std::size_t>(0, a.size())] ^= 1U << *rc::gen::inRange(0, 32);
  RC_ASSERT(checksum(sum) != checksum(a) + checksum(b));
}

TEST(Quantize, RoundsClampsZeroesNanAndCountsEach) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> gradient = {0, 1.3F, -2.2F, 1e9F, -kInfinity, std::nanf("")};
  std::vector<std::int32_t> fixed(6, 77);
  std::vector<std::uint64_t> counters(kGradientCounters);
  TestDevice().device->engine().quantize({gradient.data(), DType::f32, 6},
                                         {fixed.data(), DType::i32, 6}, {4, 100}, counters.data());
  EXPECT_THAT(fixed, testing::ElementsAre(0, 5, -9, 100, -100, 0));
  EXPECT_EQ(counters[kNonzero], 4);
  EXPECT_EQ(counters[kClamped], 2);
  EXPECT_EQ(counters[kNonFinite], 2);
}

// As if two replicas had the same gradients.
class Doubling : public Collective {
 public:
  void start(int /*bucket*/, const Exchange& call) override {
    for (Index i = 0; i < call.input.elements; ++i)
      call.output.as<std::int32_t>()[i] = 2 * call.input.as<std::int32_t>()[i];
  }
  void receive(int /*bucket*/) override {}
  void exchange(const Exchange& /*call*/) override {}
  void check() override {}
  void close() override {}
};

TEST(Optimizer, MovesEachWeightByTheMeanGradientAsSgdAndAdamDo) {
  for (const std::string setting :
       {"train.optimizer=sgd", "train.optimizer=adam", "train.precision=fp16"}) {
    SCOPED_TRACE(setting);
    TestDevice cpu;
    StepRunner runner(*cpu.device,
                      build_graph(train_of("input: [3], layers: [{linear: {out: 2}}]", {setting})),
                      0, cpu.attempt);
    const ParameterTensors& weight = runner.plan().layers[1].parameters[0];
    const bool adam = weight.variance != kNoTensor;
    std::vector<double> value;
    std::vector<double> momentum;
    std::vector<double> variance;
    Doubling sum;
    runner.run({}, {&sum, 2, {0x1p20, 0x1p20}}, [&](const Stage& stage) {
      if (stage.action != Action::generate) return;
      value = runner.read(weight.value);
      momentum = runner.read(weight.momentum);
      if (adam) variance = runner.read(weight.variance);
    });
    ASSERT_EQ(value.size(), 6);
    for (std::size_t i = 0; i < value.size(); ++i) {
      const double g = runner.read(weight.gradient)[i] / runner.graph().loss_scale();
      const double move = adam ? (0.9 * momentum[i] + 0.1 * g) /
                                     (std::sqrt(0.999 * variance[i] + 0.001 * g * g) + 1e-8)
                               : 0.9 * momentum[i] + g;
      EXPECT_NEAR(runner.read(weight.value)[i], value[i] - 1e-3 * move, 2e-7);
    }
  }
}

class Steps : public testing::Test {
 protected:
  std::vector<std::uint64_t> run(const StepInput& input, const StepRunner::StageHook& hook = {}) {
    runner.run(input, {}, hook);
    return cpu.results(runner);
  }

  TestDevice cpu;
  StepRunner runner{*cpu.device, build_graph(library_train("cnn", {"train.batch=2"})), 0,
                    cpu.attempt};
};

TEST_F(Steps, RepeatWithinARoundAndDifferBySeedRoundAndShard) {
  const auto first = run({1, 0, 0});
  EXPECT_NE(run({2, 0, 0}), first);
  EXPECT_NE(run({1, 3, 0}), first);
  EXPECT_NE(run({1, 1, 1}), first);
  EXPECT_EQ(run({1, 2, 0}), first);
  EXPECT_EQ(run({1, 1, 0}), first);
}

TEST_F(Steps, ShowAKernelThatLeftItsResultUnwritten) {
  const StepPlan& plan = runner.plan();
  for (std::size_t index = 1; index < plan.stages.size(); ++index) {
    const Stage& skipped = plan.stages[index];
    const bool passes_through = skipped.action == Action::backward &&
                                runner.graph().nodes[skipped.node].passes_gradient_on();
    if (skipped.action > Action::quantize || passes_through) continue;
    const auto healthy = run({1, 0, 0});
    std::string old_contents;
    const auto faulty = run({1, 1, 0}, [&](const Stage& stage) {
      const TensorId id = plan.result_of(skipped);
      if (&stage + 1 == &skipped)
        old_contents.assign(runner.view(id).as<char>(), plan.tensors[id].bytes());
      if (&stage == &skipped) old_contents.copy(runner.view(id).as<char>(), old_contents.size());
    });
    EXPECT_NE(faulty[skipped.first_probe], healthy[skipped.first_probe])
        << plan.tensors[plan.result_of(skipped)].name;
  }
}

TEST(GuardPages, FaultJustPastEitherEndOfATensorInOneStepOfARound) {
  TestDevice cpu;
  StepRunner runner(*cpu.device, build_graph(library_train("mlp", {"train.guard_pages=true"})), 0,
                    cpu.attempt);
  const auto touch = [&](std::uint32_t step, bool at_end, Index beyond) {
    runner.run({1, step, 0});
    const TensorView tensor = runner.view(runner.plan().layers[1].output);
    return tensor.as<volatile float>()[at_end ? tensor.elements - 1 + beyond : -beyond];
  };
  EXPECT_EQ(touch(0, true, 0), touch(1, true, 0));
  EXPECT_DEATH(touch(0, true, 1), "");
  EXPECT_DEATH(touch(1, false, 1), "");
}

TEST(Rounds, TimeTheirStep) {
  TestDevice cpu;
  expect_a_round_to_time_its_step(cpu);
}

TEST_F(Steps, LeaveTheirPlaceInTheFlightRecorder) {
  std::uint32_t index = 0;
  run({1, 5, 0}, [&](const Stage& /*stage*/) {
    EXPECT_EQ(cpu.recorder.read().stage, (StageMarker{5, index++}.encode()));
  });
  EXPECT_EQ(index, runner.plan().stages.size());
}

}  // namespace
}  // namespace shakedown
