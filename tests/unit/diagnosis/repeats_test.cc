// The search against a simulated GPU of 132 SMs, on which a call takes as long as a `gemm`.
#include <gmock/gmock.h>

#include <functional>
#include <random>

#include "coordinator/diagnosis/repeats/repeat_findings.h"
#include "coordinator/diagnosis/verdict/sm_coverage.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Sms = std::vector<std::uint32_t>;

constexpr std::uint32_t kSmCount = 132;
constexpr std::uint64_t kRightDigest = 1;

struct SimulatedCall {
  const Sms& sms;
  int split = -1;  // None for the whole GPU.
  std::mt19937_64& random;

  bool has(std::uint32_t sm) const { return std::ranges::binary_search(sms, sm); }
  // A digest that is right, but in one call of so many.
  std::uint64_t wrong_once_in(std::uint64_t calls) const {
    return random() % calls == 0 ? random() : kRightDigest;
  }
};
// Gives a call's digest, or 0 to refuse it.
using Behaviour = std::function<std::uint64_t(const SimulatedCall&)>;

pb::SmSplit split_into(std::uint32_t size) {
  pb::SmSplit split;
  for (std::uint32_t sm = 0; sm < kSmCount; ++sm) {
    if (sm % size == 0 && sm + size <= kSmCount) split.add_groups();
    split.mutable_groups()->rbegin()->add_sms(sm);
  }
  return split;
}

const PlannedWorkload& gemm_model() {
  static const PlannedWorkload model(load("gemm").workloads[0].spec);
  return model;
}

F wrong_bit(F::Cause cause = F::TRANSIENT) {
  F finding = start_finding(F::SILENT_CORRUPTION);
  finding.set_cause(cause);
  accuse(finding, {{0, "a", "GPU-0"}});
  return finding;
}

F search_on(const Behaviour& behaviour, std::uint64_t seed = 1) {
  constexpr Milliseconds kBudget = 175s;
  const std::vector<pb::SmSplit> splits = {split_into(2), split_into(8)};
  std::mt19937_64 random(seed);
  RepeatSearch search({}, {.clean_until = kBudget / 3, .searches_sms = true});
  for (Milliseconds now = 3s; now < kBudget;) {
    const std::optional<pb::Repeat> request = search.next(now);
    if (!request) break;
    Sms sms;
    for (std::uint32_t group = 0; const auto& one : splits[request->subset().split()].groups()) {
      if (!contains(request->subset().without(), group++)) append(sms, one.sms());
    }
    const SimulatedCall call{
        sms, request->has_subset() ? static_cast<int>(request->subset().split()) : -1, random};
    pb::Repeated batch;
    if (request->list_splits()) batch.mutable_splits()->Add(splits.begin(), splits.end());
    for (std::uint64_t done = 0; done < request->calls(); ++done)
      ++(*batch.mutable_digests())[behaviour(call)];
    if (batch.digests().contains(0)) batch.set_refusal("REFUSED");
    batch.set_calls(request->calls());
    batch.set_seconds(2e-3 * static_cast<double>(batch.calls() * kSmCount) /
                      static_cast<double>(sms.size()));
    now += 5ms + std::chrono::ceil<Milliseconds>(std::chrono::duration<double>(batch.seconds()));
    search.record(batch);
  }
  search.stop();
  return judge_repeats(wrong_bit(), gemm_model(), search, {{0, "a", "GPU-0"}, kSmCount});
}

TEST(RepeatSearch, FindsEverySmThatIsAlwaysWrong) {
  for (std::uint32_t bad = 0; bad < kSmCount; ++bad) {
    // Another element in each call, the same element, and one that depends on the subset.
    const F finding = search_on([&](const SimulatedCall& call) -> std::uint64_t {
      if (!call.has(bad)) return kRightDigest;
      return bad % 3 == 0 ? call.random() : bad % 3 == 1 ? 7 : 7 + call.sms.size();
    });
    EXPECT_THAT(finding.sms(), ElementsAre(bad / 2 * 2, bad / 2 * 2 + 1));
    EXPECT_EQ(finding.cause(), F::DEVICE);
    EXPECT_EQ(finding.rate(), 1);
  }
}

TEST(RepeatSearch, FindsAnSmThatIsSeldomWrongWithinTheBudget) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    const std::uint32_t bad = seed * 37 % kSmCount;
    const F finding = search_on(
        [&](const SimulatedCall& call) {
          return call.has(bad) ? call.wrong_once_in(1000) : kRightDigest;
        },
        seed);
    EXPECT_THAT(finding.sms(), ElementsAre(bad / 2 * 2, bad / 2 * 2 + 1)) << seed;
    EXPECT_GT(finding.rate(), 1.0 / 3000);
    EXPECT_LT(finding.rate(), 3.0 / 1000);
  }
}

TEST(RepeatSearch, FindsAnSmThatIsAlwaysWrongOnceItIsHot) {
  for (const int cold_calls : {1, 5, 20, 500}) {
    int calls = 0;
    const F finding = search_on([&](const SimulatedCall& call) -> std::uint64_t {
      return ++calls > cold_calls && call.has(77) ? 7 : kRightDigest;
    });
    EXPECT_THAT(finding.sms(), ElementsAre(76, 77)) << cold_calls;
    EXPECT_GT(finding.rate(), cold_calls < 20 ? 0.5 : 0);
  }
}

TEST(RepeatSearch, IsNotMisledByAFaultWithAPeriod) {
  for (const int period : {12, 16, 24, 36, 100, 496, 500, 1000}) {
    for (const bool in_an_sm : {false, true}) {
      int calls = 0;
      const F finding = search_on([&](const SimulatedCall& call) -> std::uint64_t {
        return ++calls % period == 0 && (!in_an_sm || call.has(77)) ? 7 : kRightDigest;
      });
      EXPECT_EQ(Sms(finding.sms().begin(), finding.sms().end()), (in_an_sm ? Sms{76, 77} : Sms()))
          << period;
    }
  }
}

TEST(RepeatSearch, BlamesNoSmForAFaultOfTheWholeDevice) {
  for (std::uint32_t seed = 0; seed < 150; ++seed) {
    const std::uint64_t every = std::array{1, 2, 30}.at(seed % 3);
    const F finding =
        search_on([&](const SimulatedCall& call) { return call.wrong_once_in(every); }, seed);
    EXPECT_EQ(finding.cause(), F::DEVICE);
    EXPECT_THAT(finding.sms(), IsEmpty()) << seed;
  }
}

TEST(RepeatSearch, BlamesNoSmForALibraryThatIsWrongOnSomeSubsets) {
  const std::vector<std::function<bool(const SimulatedCall&)>> traps = {
      [](const SimulatedCall& call) { return call.split == 0; },
      [](const SimulatedCall& call) { return call.sms.size() == 66; },
      [](const SimulatedCall& call) { return call.split >= 0 && call.has(40); },
      [](const SimulatedCall& call) { return call.split >= 0 && !call.has(40); }};
  for (const auto& is_trapped : traps) {
    for (const bool steady : {false, true}) {
      for (const std::uint64_t every : {~0ULL, 30ULL}) {
        // One steady result with an SM and another without it is just what a bad SM gives.
        if (&is_trapped == &traps.back() && steady && every != 30) continue;
        const F finding = search_on([&](const SimulatedCall& call) -> std::uint64_t {
          if (is_trapped(call)) return steady ? 9 : call.random();
          return call.wrong_once_in(every);
        });
        EXPECT_THAT(finding.sms(), IsEmpty()) << &is_trapped - traps.data() << steady << every;
        EXPECT_EQ(finding.cause(), every == 30 ? F::DEVICE : F::TRANSIENT);
      }
    }
  }
}

TEST(RepeatSearch, TakesLargerGroupsIfTheSmallestAreRefused) {
  const F finding = search_on([](const SimulatedCall& call) -> std::uint64_t {
    return call.split == 0 ? 0 : call.has(19) ? call.wrong_once_in(10) : kRightDigest;
  });
  EXPECT_THAT(finding.sms(), ElementsAre(16, 17, 18, 19, 20, 21, 22, 23));
}

TEST(RepeatSearch, SaysHowManyRepeatsWereClean) {
  const F finding = search_on([](const SimulatedCall&) { return kRightDigest; });
  EXPECT_EQ(finding.cause(), F::TRANSIENT);
  EXPECT_FALSE(finding.has_rate());
  EXPECT_GT(finding.repeats().calls(), 25'000);
  EXPECT_LT(finding.repeats().seconds(), 60);
  EXPECT_THAT(finding.explanation(), HasSubstr("right in 2"));
}

CallTally tally_of(std::uint64_t calls, std::uint64_t wrong) {
  pb::Repeated batch;
  batch.set_calls(calls);
  (*batch.mutable_digests())[kRightDigest] = calls - wrong;
  CallTally tally;
  tally.add(batch);
  return tally;
}

TEST(RepeatControls, BlameTheLibraryOnlyIfNoneIsRightAndNoSmWasFound) {
  const auto cause = [](const std::vector<Control>& controls, bool with_an_sm = false) {
    F finding = wrong_bit(F::DEVICE);
    finding.set_rate(0.01);
    if (with_an_sm) finding.add_sms(4);
    judge_controls(finding, gemm_model(), tally_of(1000, 10), controls);
    EXPECT_EQ(finding.hosts().empty(), finding.cause() == F::LIBRARY);
    return finding.cause();
  };
  EXPECT_EQ(cause({}), F::DEVICE);
  EXPECT_EQ(cause({{1, tally_of(1000, 0)}}), F::DEVICE);
  EXPECT_EQ(cause({{1, tally_of(1000, 8)}}), F::LIBRARY);
  EXPECT_EQ(cause({{1, tally_of(1000, 8)}}, true), F::DEVICE);
  EXPECT_EQ(cause({{1, tally_of(1000, 8)}, {2, tally_of(1000, 0)}}), F::DEVICE);
}

TEST(SmCoverage, DoubtsATrialInWhichAnSmNeverVoted) {
  const auto doubt = [](const std::vector<std::uint32_t>& tested) {
    RoundRecord record{.facts = std::vector<pb::RoundFacts>(1)};
    for (const std::uint32_t count : tested) {
      record.facts[0].add_steps()->set_sms(132);
      record.facts[0].mutable_steps()->rbegin()->set_sms_tested(count);
    }
    SmCoverage coverage;
    coverage.add(record);
    return coverage.find_doubt({{5}}).value_or("");
  };
  EXPECT_EQ(doubt({131, 132, 130}), "");
  EXPECT_EQ(doubt({131, 131, 130}), "only 131 of the 132 SMs of replica 5 took part");
}

}  // namespace
}  // namespace shakedown
