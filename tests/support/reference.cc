#include "tests/support/reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "worker/replica/reference/comparison.h"

namespace shakedown {
namespace {

using Values = std::vector<double>;

constexpr StepInput kStep{.seed = 7, .step = 1, .shard = 0};

// Of the error's norm, relative to the tensor's. TF32 by mistake would miss fp32's.
double tolerance(pb::Train::Precision precision) {
  switch (precision) {
    case pb::Train::FP64: return 1e-12;
    case pb::Train::FP32: return 5e-5;
    case pb::Train::TF32: return 4e-3;  // It also rounds the inputs, which fp16 has stored.
    case pb::Train::BF16: return 1e-2;
    case pb::Train::FP8: return 0.1;  // E5M2 rounds by up to an eighth.
    default: return 2e-3;
  }
}

double norm(const Values& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

// What a stage of the two passes, or of the set-up, has just written.
std::vector<TensorId> written_by(const StepPlan& plan, const Stage& stage) {
  std::vector<TensorId> ids;
  if (stage.action > Action::backward) return ids;
  for (int probe = stage.first_probe; probe < stage.end_probe; ++probe)
    ids.push_back(plan.probes[probe].tensor);
  return ids;
}

}  // namespace

std::vector<std::uint64_t> TestDevice::results(const StepRunner& runner) const {
  std::vector<std::uint64_t> words(runner.plan().probes.size() + kGradientCounters);
  device->copy(words.data(), runner.results(), 8 * std::ssize(words));
  return words;
}

void write_tensor(const StepRunner& runner, TensorId id, const Values& values) {
  const TensorView tensor = runner.view(id);
  if (tensor.type == DType::i32) {
    std::ranges::transform(values, tensor.as<std::int32_t>(),
                           [](double value) { return static_cast<std::int32_t>(value); });
  } else {
    std::ranges::copy(values, tensor.as<double>());
  }
}

void expect_agreement_with_fp64(TestDevice& subject, const pb::Train& train,
                                std::uint32_t replica) {
  std::map<std::tuple<Action, int, std::string>, Values> seen;
  StepRunner tested(*subject.device, build_graph(train), replica, subject.attempt);
  Reference sampled(tested, kStep.seed);
  tested.run(kStep, {}, [&](const Stage& stage) {
    sampled.compare(stage);
    for (const TensorId id : written_by(tested.plan(), stage)) {
      seen[{stage.action, stage.node, tested.plan().tensors[id].name}] = tested.read(id);
    }
  });

  EXPECT_GT(sampled.result().elements(), 0);
  EXPECT_LT(sampled.result().error(), 0.5) << sampled.result().ShortDebugString();

  pb::Train wide = train;
  wide.set_precision(pb::Train::FP64);
  TestDevice cpu;
  StepRunner reference(*cpu.device, build_graph(wide), 0, cpu.attempt);
  std::size_t compared = 0;
  reference.run(kStep, {}, [&](const Stage& stage) {
    for (const TensorId id : written_by(reference.plan(), stage)) {
      const std::string& name = reference.plan().tensors[id].name;
      const auto cast = seen.find({stage.action, stage.node, name + ".autocast"});
      const Values& got =
          cast != seen.end() ? cast->second : seen.at({stage.action, stage.node, name});
      Values error = reference.read(id);
      const bool scaled =
          name == "loss.input_grad" && reference.graph().nodes[stage.node].is_loss();
      for (double& value : error) value *= scaled ? tested.graph().loss_scale() : 1;
      double size = norm(error);
      // Before a batch norm, a bias's gradient is a sum that cancels to nothing.
      if (name.ends_with(".bias.grad"))
        size += norm(reference.read(reference.plan().layers[stage.node].output_gradient));
      for (std::size_t i = 0; i < error.size(); ++i) error[i] -= got[i];
      EXPECT_GT(size, 0) << name;
      EXPECT_LE(norm(error) / size, tolerance(train.precision())) << name;
      write_tensor(reference, id, got);
      ++compared;
    }
  });
  EXPECT_GT(compared, reference.graph().nodes.size());
}

}  // namespace shakedown
