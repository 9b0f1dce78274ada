#include "tests/support/drills.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "worker/replica/ops/host_types.h"

namespace shakedown {
namespace {

TEST(GemmDrill, PassesHealthyProductsAndCatchesSpoiltOnes) {
  TestDevice cpu;
  for (const char* sizes : {"size: 16", "m: 48, n: 80, k: 272"})
    expect_gemm_checks_to_work(cpu, sizes);
  expect_gemm_checks_to_work(cpu, "m: 17, n: 23, k: 31", false);
}

TEST(GemmDrill, CatchesALaneThatIsWrongInEveryRow) {
  TestDevice cpu;
  const pb::StepFacts facts = LoneDrill(cpu, "gemm: {size: 64}").run(0, [](int, TensorView result) {
    for (Index i = 3; i < result.elements; i += 8) result.as<std::uint16_t>()[i] |= 1;
  });
  EXPECT_FALSE(facts.mismatches().empty());
}

TEST(MemoryDrill, ReportsTheAddressAndTheBits) {
  TestDevice cpu;
  expect_memory_checks_to_work(cpu);
}

TEST(Payload, HasOneExactSumInAnyOrderAndPrecision) {
  constexpr Index kElements = 200;
  TestDevice cpu;
  std::mt19937 random(1);
  for (const DType type : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const Index replicas : {1, 2, 3, 8, 17, 300, 5000}) {
      with_type<HostTypes>(type, [&]<class T>() {
        std::vector<Index> order(replicas);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random);
        std::vector<T> term(kElements);
        std::vector<T> sum(kElements, T(0));
        for (const Index source : order) {
          cpu.device->drill_engine().fill(Payload{
              {term.data(), type, kElements}, Payload::Kind::term, replicas, source, kElements});
          for (Index i = 0; i < kElements; ++i) sum[i] = sum[i] + term[i];
        }
        const Payload whole{
            {sum.data(), type, kElements}, Payload::Kind::sum, replicas, 0, kElements};
        Verdict verdict{};
        cpu.device->drill_engine().verify(whole, &verdict);
        EXPECT_EQ(verdict.count, 0) << name_of(type) << " " << replicas;
        EXPECT_GT(std::set<T>(sum.begin(), sum.end()).size(), 30);
        sum[7] = T(-sum[7] - T(1) / T(64));
        cpu.device->drill_engine().verify(whole, &verdict);
        EXPECT_EQ(verdict.count, 1);
      });
    }
  }
}

TEST(Copy, TimeWithoutTheCoreDoesNotMakeACpuReplicaSlow) {
  TestDevice cpu;
  LoneDrill drill(cpu, "copy: {size: 64KiB}");
  constexpr std::chrono::nanoseconds kPause = std::chrono::milliseconds(50);
  const pb::StepFacts facts = drill.run(
      0, [&](int /*stage*/, TensorView /*result*/) { std::this_thread::sleep_for(kPause); });
  for (const int stage : {0, 1}) {
    EXPECT_GT(facts.transfer_ns(stage), 0);
    EXPECT_LT(facts.transfer_ns(stage), kPause.count());
  }
}

TEST(Partners, AreMutualAndAllMeet) {
  for (std::uint32_t replicas = 1; replicas < 20; ++replicas) {
    std::set<std::pair<std::uint32_t, std::uint32_t>> met;
    for (std::uint32_t round = 5; round < 5 + rounds_to_meet(replicas); ++round) {
      for (std::uint32_t rank = 0; rank < replicas; ++rank) {
        const std::uint32_t partner = partner_of({rank, replicas}, round);
        ASSERT_LT(partner, replicas);
        EXPECT_EQ(partner_of({partner, replicas}, round), rank);
        if (partner > rank) met.emplace(rank, partner);
      }
    }
    EXPECT_EQ(met.size(), replicas * (replicas - 1) / 2);
  }
}

}  // namespace
}  // namespace shakedown
