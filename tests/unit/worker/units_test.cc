#include "tests/support/units.h"

#include <gtest/gtest.h>

#include <set>

#include "tests/support/models.h"
#include "worker/replica/units/unit_thread.h"
#include "workloads/kinds/units.h"

namespace shakedown {
namespace {

TEST(Units, NameTheCoreOfAWrongBit) {
  TestDevice cpu;
  expect_units_to_name_the_sm(cpu, true);
}

TEST(Units, OfTheCpuAreThoseOfTheTable) {
  TestDevice cpu;
  for (const UnitDefinition& unit : kUnits)
    EXPECT_EQ(cpu.device->multiprocessors().has(unit.name), unit.on_cpu) << unit.name;
}

TEST(Units, SweepEveryFiniteExponentAndNoOther) {
  for (const NumberFormat format : {kFp32, kFp16, kBf16, NumberFormat{4, 3}}) {
    const std::uint64_t all_ones = (1ULL << format.exponent_bits) - 1;
    std::set<std::uint64_t> exponents;
    for (int draw = 0; draw < 4000; ++draw) {
      const auto share = [&](int part) {
        return static_cast<float>(derive(draw, part) % 1024) / 1024;
      };
      const ValueMasks masks(format, {.spread = draw % 6, .first = share(0), .product = share(1)});
      for (const ValueMask& mask : {masks.a, masks.b, masks.c})
        exponents.insert(mask(derive(draw, 2)) >> format.mantissa_bits & all_ones);
    }
    EXPECT_EQ(exponents.size(), all_ones);
    EXPECT_FALSE(exponents.contains(all_ones));
  }
}

struct Ballot {
  Verdict verdict{};
  std::uint64_t digest = 0;
  std::uint64_t sms_tested = 0;
};

// Each copy has one thread, whose words are all 0 but for the `ones`, given as (copy, word).
Ballot vote_on(const SmIds& sms, const std::vector<std::pair<int, int>>& ones) {
  const UnitShape shape{.copies = static_cast<int>(sms.size()), .threads = 1};
  std::vector<std::uint64_t> results(shape.copies * shape.words());
  for (const auto& [copy, word] : ones) results.at(copy * shape.words() + word) = 1;
  Ballot ballot;
  TestDevice().device->drill_engine().vote(UnitVote{
      shape, results.data(), sms.data(), &ballot.digest, &ballot.sms_tested, &ballot.verdict});
  return ballot;
}

TEST(UnitVote, NamesTheOutvotedSmAndItsFirstWrongWord) {
  const SmIds sms = {40, 7, 12, 3, 9};
  const Ballot healthy = vote_on(sms, {});
  EXPECT_EQ(healthy.verdict.count, 0);
  EXPECT_EQ(healthy.sms_tested, 5);
  for (int copy = 0; copy < 5; ++copy) {
    const Ballot ballot = vote_on(sms, {{copy, 2}, {copy, 3}, {copy, 4}});
    EXPECT_EQ(ballot.verdict.count, 1);
    EXPECT_EQ(ballot.verdict.sm - 1, sms[copy]);
    EXPECT_EQ(ballot.verdict.element, copy * kWordsOfAThread + 2);
    EXPECT_EQ(ballot.digest, healthy.digest);
  }
}

TEST(UnitVote, SeesEveryMinorityThatAgreesWithItself) {
  for (unsigned wrong = 1; wrong < 128; ++wrong) {
    if (std::popcount(wrong) > 3) continue;
    std::vector<std::pair<int, int>> ones;
    for (int copy = 0; copy < 7; ++copy) {
      if ((wrong >> copy & 1) != 0) ones.emplace_back(copy, 0);
    }
    const Ballot ballot = vote_on({0, 1, 2, 3, 4, 5, 6}, ones);
    ASSERT_GT(ballot.verdict.sm, 0) << wrong;
    EXPECT_EQ(wrong >> (ballot.verdict.sm - 1) & 1, 1) << wrong;
  }
}

TEST(UnitVote, NamesNoSmInATieOrForACopyThatMoved) {
  for (const Ballot& ballot :
       {vote_on({0, 0, 1, 1}, {{0, 1}, {1, 1}}), vote_on({0, kNoSm, 2, 2}, {{1, 0}})}) {
    EXPECT_GT(ballot.verdict.count, 0);
    EXPECT_EQ(ballot.verdict.sm, 0);
    EXPECT_EQ(ballot.sms_tested, 2);
  }
}

TEST(Repeats, OfEveryStageAgreeOnAHealthyCpu) {
  TestDevice cpu;
  for (const LayerCase& layer : layer_cases())
    expect_every_stage_to_repeat(cpu, "train: {" + layer.fields + "}");
  for (const char* drill :
       {"gemm: {size: 32}", "units: {}", "memory: {size: 4096}", "copy: {size: 4096}"})
    expect_every_stage_to_repeat(cpu, drill);
}

}  // namespace
}  // namespace shakedown
