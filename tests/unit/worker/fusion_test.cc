#include <gtest/gtest.h>

#include <set>

#include "tests/support/fusing.h"
#include "tests/support/models.h"

namespace shakedown {
namespace {

pb::Train fusable(const std::string& fields) {
  return train_of(fields, {"train.precision=bf16", "train.layout=nhwc"});
}

std::size_t count_fusions(const pb::Train& train) {
  return plan_step(build_graph(train), 0).fusions.size();
}

TEST(Fusion, TakesEveryBatchNormBeforeAReluInBothPassesButNoneOfCudnns) {
  EXPECT_EQ(count_fusions(fusable(kFusedModel)), 2 * 4);
  // Of its 53, four go into an add together with another.
  EXPECT_EQ(count_fusions(library_train("resnet50")), 2 * 49);
  EXPECT_EQ(count_fusions(library_train("resnet50", {"train.precision=fp16"})), 0);
  EXPECT_EQ(count_fusions(library_train("dataparallel-misaligned")), 0);
}

TEST(Fusion, ChangesNoDigest) {
  TestDevice cpu;
  for (const std::string precision : {"fp64", "fp32", "fp16", "bf16"}) {
    for (const std::string other : {"train.optimizer=sgd", "train.replication=data_parallel"})
      expect_fusing_changes_no_digest(
          cpu, {"train.precision=" + precision, "train.layout=nhwc", "train.engine=native", other});
  }
}

TEST(Fusion, ReadsBackWhatAKernelHasStored) {
  TestDevice cpu;
  expect_a_stray_store_to_be_read_back(cpu);
}

TEST(Fusion, LeavesNoTensorInMemoryUnchecked) {
  for (const std::string fields :
       {kFusedModel, "input: [4, 16], layers: [{transformer: {layers: 1, heads: 2}}]",
        "input: [4, 16], layers: [{llama: {layers: 1, heads: 1, feedforward: 8, experts: 4}}]"}) {
    TestDevice cpu;
    StepRunner runner(*cpu.device, build_graph(fusable(fields)), 0, cpu.attempt);
    const StepPlan& plan = runner.plan();
    runner.run({.mode = StepMode::fused});
    const std::vector<std::uint64_t> healthy = cpu.results(runner);

    const ProbeSchedule schedule(runner.graph(), plan);
    std::set<TensorId> unstored;
    for (const Fusion& fusion : plan.fusions) {
      const LayerTensors& relu = plan.layers[fusion.relu];
      for (int node = fusion.norm; node < fusion.relu; ++node)
        unstored.insert(plan.layers[node].output);
      if (relu.gradient_terms.size() == 2) unstored.insert(relu.output_gradient);
      if (relu.gradient_terms.size() != 2 && fusion.add < 0)
        unstored.insert(relu.input_gradients[0]);
    }
    for (std::size_t index = 0; index < plan.probes.size(); ++index) {
      const Probe& probe = plan.probes[index];
      const Stage& struck = plan.stages[probe.stage];
      // Its kernel or its fusion reads such a one back before the hook has its turn.
      const bool inner = struck.action == Action::backward && struck.node >= 0 &&
                         static_cast<int>(index) == struck.first_probe &&
                         is_hidden_by_fusing(runner.graph(), plan, probe.stage) &&
                         !runner.graph().nodes[struck.node].is_batch_norm();
      const bool is_stored = !unstored.contains(probe.tensor) && struck.action != Action::update;
      if (!is_stored || inner || schedule.read_back[index]) continue;
      runner.run({.mode = StepMode::fused}, {}, [&](const Stage& stage) {
        const TensorView tensor = runner.view(probe.tensor);
        if (&stage == &struck) cpu.device->engine().alter(tensor, tensor.elements - 1, 0, 1);
      });
      // A weight, and a gradient in fixed point, are read back by a later probe.
      const bool later = struck.action == Action::generate || struck.action == Action::quantize;
      const std::vector<std::uint64_t> results = cpu.results(runner);
      EXPECT_TRUE(later ? combine_digests(plan, ComparisonGroup::same_shard, results) !=
                              combine_digests(plan, ComparisonGroup::same_shard, healthy)
                        : results[index] != healthy[index])
          << plan.tensors[probe.tensor].name;
    }
  }
}

}  // namespace
}  // namespace shakedown
