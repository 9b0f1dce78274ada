#include "tests/support/fusing.h"

#include <gtest/gtest.h>

#include "tests/support/models.h"

namespace shakedown {
namespace {

// The sum over one replica.
class Copying : public Collective {
 public:
  explicit Copying(Device& device) : device_(device) {}

  void all_reduce(int /*bucket*/, TensorView input, TensorView output) override {
    device_.enqueue_copy(output.data, input.data, 4 * input.elements);
  }
  void receive(int /*bucket*/) override {}
  void exchange(const Exchange& /*call*/) override {}
  void check() override {}
  void close() override {}

 private:
  Device& device_;
};

}  // namespace

void expect_fusing_changes_no_digest(TestDevice& subject, const pb::Train& train) {
  StepRunner runner(*subject.device, build_graph(train), 1, subject.attempt);
  const StepPlan& plan = runner.plan();
  Copying sum(*subject.device);
  // A lone replica's sums do not pass through memory. Some of these gradients clamp.
  for (const std::uint32_t replicas : {1, 2}) {
    const Reduction reduction{&sum, replicas, std::vector<double>(plan.parameter_count, 0x1p33)};
    runner.run({3, 0, 0, StepMode::stage_by_stage}, reduction);
    const std::vector<std::uint64_t> expected = subject.results(runner);
    runner.run({3, 1, 0, StepMode::fused}, reduction);
    const std::vector<std::uint64_t> fused = subject.results(runner);
    const auto probe = std::ranges::mismatch(fused, expected).in1 - fused.begin();
    EXPECT_EQ(probe, std::ssize(fused))
        << replicas << " replicas: "
        << (probe < std::ssize(plan.probes) ? plan.tensors[plan.probes[probe].tensor].name
                                            : "the counters");
  }
}

void expect_fusing_changes_no_digest(TestDevice& subject,
                                     const std::vector<std::string>& assignments) {
  std::vector<LayerCase> cases = layer_cases();
  cases.push_back({"fused", kFusedModel});
  for (const LayerCase& layer : cases) {
    SCOPED_TRACE(layer.name);
    expect_fusing_changes_no_digest(subject, train_of(layer.fields, assignments));
  }
}

}  // namespace shakedown
