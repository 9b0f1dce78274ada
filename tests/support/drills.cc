#include "tests/support/drills.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "workloads/spec/load.h"

namespace shakedown {
namespace {

std::uint64_t count_wrong(const pb::StepFacts& facts) {
  std::uint64_t count = 0;
  for (const pb::Mismatch& mismatch : facts.mismatches()) count += mismatch.count();
  return count;
}

void expect_spoilt_products_to_fail(TestDevice& subject, LoneDrill& drill) {
  Engine& engine = subject.device->engine();
  for (int call = 0; call < kPlacements; ++call) {
    const pb::StepFacts once = drill.run(0, [&](int stage, TensorView result) {
      if (stage == call) engine.alter(result, 77, 0, 1);
    });
    ASSERT_EQ(count_wrong(once), 1);
    EXPECT_EQ(once.mismatches(0).element(), 77);
    EXPECT_EQ(once.mismatches(0).expected_bits() ^ once.mismatches(0).actual_bits(), 1);
  }
  // Each of the six calls has another element in that place.
  EXPECT_EQ(
      count_wrong(drill.run(0, [&](int, TensorView result) { engine.alter(result, 5, 0, 1); })), 6);
  EXPECT_GE(
      count_wrong(drill.run(0, [&](int, TensorView result) { engine.alter(result, 5, ~0ULL, 0); })),
      5);
  for (const std::uint64_t everywhere : {0ULL, ~0ULL}) {
    const pb::StepFacts facts = drill.run(0, [&](int, TensorView result) {
      const std::vector<std::uint64_t> words(result.elements, everywhere);
      subject.device->copy(result.data, words.data(), result.elements * size_of(result.type));
    });
    ASSERT_GT(count_wrong(facts), 0);
    EXPECT_TRUE(facts.mismatches(0).estimated());
  }
}

}  // namespace

LoneDrill::LoneDrill(TestDevice& subject, const std::string& yaml, bool as_for_a_cpu)
    : workload_(settle(load_text(yaml, "test.yaml").workloads[0].spec, as_for_a_cpu)),
      drill_(make_drill({*subject.device, workload_, {}, subject.attempt})) {}

pb::StepFacts LoneDrill::run(std::uint32_t step,
                             const std::function<void(int, TensorView)>& spoil) {
  const StepPlan& plan = drill_->plan();
  drill_->run({1, step}, [&](const Stage& stage) {
    if (spoil) spoil(stage.first_probe, drill_->view(plan.result_of(stage)));
  });
  results_.resize(drill_->result_words());
  drill_->device().copy(results_.data(), drill_->results(), 8 * std::ssize(results_));
  pb::StepFacts facts;
  drill_->summarise(step, results_, facts);
  return facts;
}

void expect_gemm_checks_to_work(TestDevice& subject, const std::string& sizes, bool in_8_bits) {
  for (const std::string precision : {"fp8", "bf16", "fp16", "tf32", "fp32", "fp64", "int8"}) {
    for (const std::string data : {"dense", "wide", "sparse", "positive"}) {
      const std::string yaml =
          fmt::format("gemm: {{precision: {}, data: {}, products: 6, {}}}", precision, data, sizes);
      SCOPED_TRACE(yaml);
      if (precision.ends_with('8') && !in_8_bits) continue;
      LoneDrill drill(subject, yaml);
      std::vector<std::uint64_t> digests;
      for (const std::uint32_t step : {0, 2, 3}) {
        const pb::StepFacts facts = drill.run(step);
        EXPECT_EQ(count_wrong(facts), 0) << facts.ShortDebugString();
        digests.push_back(drill.first_digest());
      }
      EXPECT_EQ(digests[0], digests[1]);
      EXPECT_NE(digests[0], digests[2]);
      if (data == "dense") expect_spoilt_products_to_fail(subject, drill);
    }
  }
}

void expect_memory_checks_to_work(TestDevice& subject) {
  LoneDrill drill(subject, "memory: {}");
  for (const std::uint32_t step : {0, 1}) {
    EXPECT_EQ(count_wrong(drill.run(step)), 0);
    // A cell that is stuck shows in one of each pattern and its inverse.
    std::uintptr_t address = 0;
    const pb::StepFacts stuck = drill.run(step, [&](int, TensorView words) {
      subject.device->engine().alter(words, words.elements - 1, 1ULL << 40, 0);
      address = reinterpret_cast<std::uintptr_t>(words.as<std::uint64_t>() + words.elements - 1);
    });
    ASSERT_EQ(stuck.mismatches_size(), 3);
    EXPECT_EQ(stuck.mismatches(0).address(), address);
    EXPECT_EQ(stuck.mismatches(0).expected_bits() ^ stuck.mismatches(0).actual_bits(), 1ULL << 40);
    // An address line that is stuck makes the upper half a mirror of the lower.
    const pb::StepFacts mirrored = drill.run(step, [&](int, TensorView words) {
      subject.device->copy(words.as<std::uint64_t>() + words.elements / 2, words.data,
                           4 * words.elements);
    });
    ASSERT_FALSE(mirrored.mismatches().empty());
    EXPECT_EQ(mirrored.mismatches(0).stage(), static_cast<int>(Pattern::address));
    EXPECT_EQ(mirrored.mismatches(0).count(), 256);
  }
}

}  // namespace shakedown
