#include <gmock/gmock.h>

#include "coordinator/diagnosis/speed/floors.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/planning/memory_shares.h"
#include "tests/support/messages.h"
#include "workloads/kinds/kind.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

pb::Workload settled_for_a_gpu(const std::string& name,
                               const std::vector<std::string>& assignments = {}) {
  return settle(load(name, assignments).workloads[0].spec, false);
}

TEST(SpeedMeter, GivesBandwidthsAsNcclTestsDefinesThem) {
  const PlannedWorkload model(
      settled_for_a_gpu("collective", {"collective.largest=1GB", "collective.smallest=1GB"}));
  const Members members = members_on("abcd");
  RoundRecord record{.facts = std::vector<pb::RoundFacts>(4)};
  for (pb::RoundFacts& facts : record.facts) {
    for (int step = 0; step < 3; ++step)
      facts.add_steps()->mutable_transfer_ns()->Resize(6, 10'000'000);
  }
  SpeedMeter meter(model, members);
  meter.add(record);
  std::map<std::string, double> bus;
  for (const pb::Bandwidth& row : meter.figures().bandwidths) {
    EXPECT_NEAR(row.algbw_gbps(), 100, 1e-9);
    bus[row.operation()] = std::round(row.busbw_gbps());
  }
  EXPECT_EQ(bus, (std::map<std::string, double>{{"all_reduce", 150},
                                                {"all_gather", 75},
                                                {"reduce_scatter", 75},
                                                {"all_to_all", 75},
                                                {"broadcast", 100},
                                                {"send_receive", 100}}));
}

pb::WorkloadResult rates(const Members& members, const std::vector<double>& tflops) {
  auto result = parse<pb::WorkloadResult>("name: 'gemm' fingerprint: 'f' verdict: PASS");
  for (const Member& member : members)
    *result.add_measurements() = measure(kTflops, tflops[member.id], {member});
  return result;
}

TEST(Floors, NameADeviceAndSuspectAGroup) {
  const Members members = members_on("aab");
  pb::WorkloadResult result = rates(members, {600, 599, 700});
  *result.add_measurements() = measure(kBusGbps, 100, members);
  EXPECT_THAT(in_short(judge_floors({{"", kTflops, 600}}, result, members)),
              ElementsAre("BELOW_EXPECTED 1 on a"));
  EXPECT_THAT(in_short(judge_floors({{"gemm", kBusGbps, 101}}, result, members)),
              ElementsAre("BELOW_EXPECTED maybe 0,1,2"));
  EXPECT_THAT(judge_floors({{"other", kTflops, 900}, {"", kBusGbps, 100}}, result, members),
              IsEmpty());
}

TEST(Floors, OfAWorkloadWinOverThoseOfAll) {
  const Members members = members_on("a");
  pb::WorkloadResult result = rates(members, {50});
  const std::vector<Floor> floors = {{"", kTflops, 600}, {"gemm", kTflops, 40}};
  EXPECT_THAT(judge_floors(floors, result, members), IsEmpty());
  set_floors(floors, result);
  EXPECT_EQ(result.measurements(0).floor(), 40);
}

TEST(Baseline, GoesByDeviceAndByWork) {
  Members members = members_on("abcd");
  pb::Report baseline;
  *baseline.add_workloads() = rates(members, {100, 200, 300, 400});
  std::swap(members[0].device, members[1].device);
  members[3].device = "new";
  pb::WorkloadResult result = rates(members, {150, 95, 260, 10});
  Regressions found = judge_baseline(baseline, result, members);
  EXPECT_THAT(in_short(found.findings),
              ElementsAre("BELOW_EXPECTED 0 on a", "warning BELOW_EXPECTED 2 on c"));
  EXPECT_THAT(found.gaps, ElementsAre(testing::EndsWith("replica 3")));
  result.set_fingerprint("other sizes");
  found = judge_baseline(baseline, result, members);
  EXPECT_THAT(found.findings, IsEmpty());
  EXPECT_THAT(found.gaps, ElementsAre(testing::EndsWith("replicas 0-3")));
}

TEST(MemoryShares, SplitAGpuAmongItsReplicas) {
  const Members members = {{0, "a", "A"}, {1, "a", "A"}, {2, "a", "B"}};
  const std::vector warm_ups = {parse<pb::Prepared>("free_bytes: 90000000000"),
                                parse<pb::Prepared>("free_bytes: 80000000000"),
                                parse<pb::Prepared>("free_bytes: 10000000000")};
  const auto shares =
      share_memory(settled_for_a_gpu("memory").memory(), members, warm_ups, std::array{2, 2, 1});
  EXPECT_EQ(shares[0].bytes, 38'000'000'000);
  EXPECT_EQ(shares[2].bytes, 9'500'000'000);
  for (const MemoryShare& share : shares) EXPECT_NEAR(share.covered_percent, 95, 1e-6);
}

TEST(Fit, LeavesWhatFitsAndBringsEverySuiteOntoASmallGpu) {
  for (const char* suite : {"prolog", "acceptance", "burn-in"}) {
    for (const LoadedWorkload& entry : load(suite).workloads) {
      pb::Workload workload = settle(entry.spec, false);
      EXPECT_TRUE(workload.fit());
      const std::string changes = fit(workload, 80ULL << 30);
      EXPECT_TRUE(changes.empty() || is_sharded(workload.train())) << workload.name();
      fit(workload, 6ULL << 30);
      EXPECT_LT(PlannedWorkload(workload).plan.arena_bytes, 4LL << 30) << workload.name();
    }
  }
  pb::Workload resnet = settled_for_a_gpu("resnet50");
  EXPECT_EQ(fit(resnet, 12ULL << 30), "train.batch=128");
}

}  // namespace
}  // namespace shakedown
