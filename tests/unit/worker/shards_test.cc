#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "tests/support/fusing.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"

namespace shakedown {
namespace {

TEST(ShardedStep, FusesWithTheSameDigests) {
  TestDevice cpu;
  expect_fusing_changes_no_digest(cpu, {"train.replication=hsdp", "train.precision=bf16"});
  expect_fusing_changes_no_digest(
      cpu, train_of("input: [8], expert_parallel: 2, reduce: fp32, layers: [{linear: {out: 8}}, "
                    "{experts: {count: 4, top: 2, hidden: 8}}]"));
}

// Each addition cuts off, which is the worst that the bound allows for.
TEST(FloatingPointSums, LieWithinTheBoundUnlessAHighBitIsWrong) {
  constexpr Index kElements = 16 * kBoundBlock;
  const auto cut = [](float value) {
    return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16);
  };
  const auto widened = [](std::uint16_t bits) {
    return static_cast<float>(decode(DType::bf16, bits));
  };
  TestDevice cpu;
  Engine& engine = cpu.device->engine();
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (const int terms : {1, 2, 8, 300}) {
    std::vector<std::uint16_t> sums(kElements);
    std::vector<double> bounds(2 * kElements / kBoundBlock);
    for (int term = 0; term < terms; ++term) {
      std::vector<std::uint16_t> values(kElements);
      for (Index i = 0; i < kElements; ++i) {
        // The blocks run from below the normal numbers to 2^-10, and have one sign.
        const int exponent = static_cast<int>(i / kBoundBlock) * 8 - 130;
        values[i] = cut(std::ldexp(std::uniform_real_distribution<float>()(random), exponent));
        sums[i] = cut(widened(sums[i]) + widened(values[i]));
      }
      std::vector<double> own(bounds.size());
      engine.sum_blocks({values.data(), DType::bf16, kElements},
                        {own.data(), DType::f64, std::ssize(own)});
      for (std::size_t i = 0; i < own.size(); ++i) bounds[i] += own[i];
    }
    const auto beyond = [&] {
      std::uint64_t count = 0;
      engine.check_bounds({sums.data(), DType::bf16, kElements},
                          {bounds.data(), DType::f64, std::ssize(bounds)}, terms, &count);
      return count;
    };
    EXPECT_EQ(beyond(), 0) << terms;
    sums.back() ^= 1 << 14;
    sums.front() = 0x7fc0;  // NaN.
    EXPECT_EQ(beyond(), 2) << terms;
  }
}

}  // namespace
}  // namespace shakedown
