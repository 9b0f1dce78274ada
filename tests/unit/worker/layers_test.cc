#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "base/mix.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"

namespace shakedown {
namespace {

using testing::DoubleNear;
using testing::Pointwise;
using Values = std::vector<double>;
using Named = std::map<std::string, Values>;

// An fp64 model on the CPU whose tensors a test can change as they are written.
class Bench {
 public:
  explicit Bench(const std::string& fields, const std::string& layout = "nchw")
      : runner_(*cpu_.device,
                build_graph(train_of(fields, {"train.precision=fp64", "train.layout=" + layout})),
                0, cpu_.attempt) {}

  // Replaces the `given` tensors, and returns the last value of every tensor of the two passes.
  Named run(const Named& given = {}) {
    Named seen;
    runner_.run({}, {}, [&](const Stage& stage) {
      for (int probe = stage.first_probe;
           probe < stage.end_probe && stage.action <= Action::backward; ++probe) {
        const TensorId id = plan().probes[probe].tensor;
        const std::string& name = plan().tensors[id].name;
        if (given.contains(name) && !seen.contains(name)) write_tensor(runner_, id, given.at(name));
        seen[name] = runner_.read(id);
      }
    });
    return seen;
  }

  double loss(const Named& given) {
    const Values samples = run(given).at("loss.output");
    return std::accumulate(samples.begin(), samples.end(), 0.0) /
           static_cast<double>(samples.size());
  }

  const StepPlan& plan() const { return runner_.plan(); }

 private:
  TestDevice cpu_;
  StepRunner runner_;
};

class EveryLayer : public testing::TestWithParam<std::tuple<LayerCase, std::string>> {};

TEST_P(EveryLayer, HasGradientsThatAgreeWithFiniteDifferences) {
  constexpr double kNudge = 1e-6;
  constexpr std::size_t kSamples = 24;
  Bench bench(std::get<0>(GetParam()).fields, std::get<1>(GetParam()));
  const Named exact = bench.run();
  int checked = 0;
  const auto check = [&](TensorId value, TensorId gradient) {
    const std::string& name = bench.plan().tensors[value].name;
    const Values& slopes = exact.at(bench.plan().tensors[gradient].name);
    for (std::size_t sample = 0; sample < std::min(kSamples, slopes.size()); ++sample, ++checked) {
      const std::size_t i =
          slopes.size() <= kSamples ? sample : derive(value, sample) % slopes.size();
      Named given = {{name, exact.at(name)}};
      given[name][i] += kNudge;
      const double above = bench.loss(given);
      given[name][i] -= 2 * kNudge;
      EXPECT_NEAR((above - bench.loss(given)) / (2 * kNudge), slopes[i],
                  1e-8 + 1e-6 * std::abs(slopes[i]))
          << name << " " << i;
    }
  };
  for (const LayerTensors& layer : bench.plan().layers) {
    if (layer.output_gradient != kNoTensor) check(layer.output, layer.output_gradient);
    for (const ParameterTensors& parameter : layer.parameters)
      check(parameter.value, parameter.gradient);
  }
  EXPECT_GT(checked, kSamples);
}

TEST_P(EveryLayer, AgreesWithFp64InTheNarrowerPrecisions) {
  for (const std::string precision : {"fp32", "fp16", "bf16"}) {
    SCOPED_TRACE(precision);
    TestDevice cpu;
    expect_agreement_with_fp64(
        cpu,
        train_of(std::get<0>(GetParam()).fields,
                 {"train.precision=" + precision, "train.layout=" + std::get<1>(GetParam()),
                  "train.replication=data_parallel"}),
        1);
  }
}

TEST(Embedding, GivesThePaddingNoGradient) {
  const std::string fields =
      "input: [300], batch: 2, layers: [{name: e, embedding: {count: 3, out: 1, padding: 1}}]";
  EXPECT_THAT(Bench(fields).run().at("e.weight.grad"),
              testing::ElementsAre(testing::Ne(0), 0, testing::Ne(0)));
  TestDevice cpu;
  expect_agreement_with_fp64(cpu, train_of(fields));
}

INSTANTIATE_TEST_SUITE_P(, EveryLayer,
                         testing::Combine(testing::ValuesIn(layer_cases()),
                                          testing::Values("nchw", "nhwc")),
                         [](const testing::TestParamInfo<EveryLayer::ParamType>& test) {
                           return std::get<0>(test.param).name + "_" + std::get<1>(test.param);
                         });

// Finite differences tie a backward pass to its forward pass. These tie that to values worked out
// separately.

Values output_of(const std::string& layer, Named given, const std::string& layout = "nchw") {
  // Two channels of 2x3: 1..6, and ten times that.
  given["input.output"] = layout == "nchw" ? Values{1, 2, 3, 4, 5, 6, 10, 20, 30, 40, 50, 60}
                                           : Values{1, 10, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60};
  return Bench("input: [2, 2, 3], batch: 1, layers: [{name: x, " + layer +
                   "}, flatten, {linear: {out: 1}}]",
               layout)
      .run(given)
      .at("flatten_1.output");
}

TEST(KnownValues, OfAConvolutionInBothLayouts) {
  const std::string layer = "conv2d: {out: 1, kernel: 2, stride: [1, 2], padding: [0, 1]}";
  const Values expected = {1 * 2 + 4 * 4 + 10 * 6 + 40 * 8 + 0.5,
                           2 + 6 + 15 + 24 + 100 + 180 + 350 + 480 + 0.5};
  EXPECT_EQ(output_of(layer, {{"x.weight", {1, 2, 3, 4, 5, 6, 7, 8}}, {"x.bias", {0.5}}}),
            expected);
  EXPECT_EQ(output_of(layer, {{"x.weight", {1, 5, 2, 6, 3, 7, 4, 8}}, {"x.bias", {0.5}}}, "nhwc"),
            expected);
  EXPECT_EQ(output_of("conv2d: {out: 2, kernel: 1, stride: 2, groups: 2, bias: false}",
                      {{"x.weight", {2, 3}}}),
            (Values{2, 6, 30, 90}));
}

TEST(KnownValues, OfThePoolsAndFlattenInBothLayouts) {
  for (const char* layout : {"nchw", "nhwc"}) {
    EXPECT_EQ(output_of("max_pool: {kernel: 2, stride: 1}", {}, layout), (Values{5, 6, 50, 60}));
    EXPECT_EQ(output_of("avg_pool: {kernel: 2, padding: [0, 1]}", {}, layout),
              (Values{1.25, 4, 12.5, 40}));
    EXPECT_EQ(output_of("global_avg_pool: {}", {}, layout), (Values{3.5, 35}));
  }
}

TEST(KnownValues, OfBatchNormAndItsRunningStatistics) {
  const Named seen = Bench("input: [1], batch: 2, layers: [{name: x, batch_norm: {}}]")
                         .run({{"input.output", {1, 5}},
                               {"x.weight", {3}},
                               {"x.bias", {1}},
                               {"x.running_mean", {1}},
                               {"x.running_var", {2}}});
  const double unit = 2 / std::sqrt(4 + 1e-5);
  EXPECT_THAT(seen.at("x.output"), Pointwise(DoubleNear(1e-12), {1 - 3 * unit, 1 + 3 * unit}));
  EXPECT_DOUBLE_EQ(seen.at("x.running_mean")[0], 0.9 * 1 + 0.1 * 3);
  EXPECT_DOUBLE_EQ(seen.at("x.running_var")[0], 0.9 * 2 + 0.1 * 8);
}

TEST(KnownValues, OfAnLstmWithPyTorchsOrderOfGates) {
  const Values out = Bench("input: [2, 1], batch: 1, layers: [{name: x, lstm: {hidden: 1}}]")
                         .run({{"input.output", {1, 2}},
                               {"x.weight_ih_l0", {1, 2, 3, 4}},
                               {"x.weight_hh_l0", {0, 0, -1, 0}},
                               {"x.bias_ih_l0", {0, -1, 0, 0}},
                               {"x.bias_hh_l0", {0, 0, 0, -2}}})
                         .at("x.output");
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const double memory = sigmoid(1) * std::tanh(3.0);
  const double first = sigmoid(2) * std::tanh(memory);
  const double second =
      sigmoid(6) * std::tanh(sigmoid(3) * memory + sigmoid(2) * std::tanh(6 - first));
  EXPECT_THAT(out, Pointwise(DoubleNear(1e-15), {first, second}));
}

TEST(Dropout, ZeroesItsShareOfTheElements) {
  const Values mask =
      Bench("input: [1000], batch: 40, layers: [layer_norm, {name: x, dropout: {p: 0.2}}]")
          .run()
          .at("x.mask");
  EXPECT_NEAR(std::reduce(mask.begin(), mask.end()) / 40'000, 0.8, 0.01);
}

TEST(KnownValues, OfLinearTheActivationsAddAndTheLoss) {
  const Named seen =
      Bench(
          "input: [2], batch: 1, layers: [{name: x, linear: {out: 2}}, {name: r, relu: {}}, "
          "{name: t, tanh: {}, from: x}, {name: sum, add: {}, from: [r, t]}]")
          .run({{"input.output", {1, 2}}, {"x.weight", {1, 2, -3, 1}}, {"x.bias", {-3, 0}}});
  EXPECT_EQ(seen.at("x.output"), (Values{2, -1}));
  const Values& sum = seen.at("sum.output");
  EXPECT_THAT(sum, Pointwise(DoubleNear(1e-15), {2 + std::tanh(2.0), std::tanh(-1.0)}));
  const Values& target = seen.at("loss.target");
  EXPECT_DOUBLE_EQ(seen.at("loss.output")[0],
                   (std::pow(sum[0] - target[0], 2) + std::pow(sum[1] - target[1], 2)) / 2);
}

}  // namespace
}  // namespace shakedown
