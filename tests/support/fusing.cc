#include "tests/support/fusing.h"

#include <gtest/gtest.h>

#include "tests/support/models.h"

namespace shakedown {

void expect_fusing_changes_no_digest(TestDevice& subject,
                                     const std::vector<std::string>& assignments) {
  std::vector<LayerCase> cases = layer_cases();
  cases.push_back({"fused", kFusedModel});
  for (const LayerCase& layer : cases) {
    StepRunner runner(*subject.device, build_graph(train_of(layer.fields, assignments)), 1,
                      subject.attempt);
    runner.run({3, 0, 0, StepMode::stage_by_stage});
    const std::vector<std::uint64_t> expected = subject.results(runner);
    runner.run({3, 1, 0, StepMode::fused});
    const std::vector<std::uint64_t> fused = subject.results(runner);
    const auto probe = std::ranges::mismatch(fused, expected).in1 - fused.begin();
    const StepPlan& plan = runner.plan();
    EXPECT_EQ(probe, std::ssize(fused))
        << layer.name << ": "
        << (probe < std::ssize(plan.probes) ? plan.tensors[plan.probes[probe].tensor].name
                                            : "the counters");
  }
}

}  // namespace shakedown
