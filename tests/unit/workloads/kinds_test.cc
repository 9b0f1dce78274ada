#include <gtest/gtest.h>

#include <set>

#include "tests/support/drills.h"
#include "tests/support/models.h"
#include "workloads/kinds/list.h"

namespace shakedown {
namespace {

// One of each kind, with its defaults for the CPU.
std::vector<pb::Workload> one_of_each_kind() {
  const auto& kinds = *pb::Workload::descriptor()->FindOneofByName("kind");
  std::vector<pb::Workload> all(kinds.field_count());
  for (int i = 0; pb::Workload & workload : all) {
    pb::Workload::GetReflection()->MutableMessage(&workload, kinds.field(i++));
    if (workload.has_train()) *workload.mutable_train() = library_train("mlp");
    workload = settle(workload, true);
  }
  return all;
}

TEST(WorkloadKinds, EachFieldHasAFileAndEachFileAField) {
  const auto& kinds = *pb::Workload::descriptor()->FindOneofByName("kind");
  std::set<std::string> fields;
  std::set<std::string> files;
  for (int i = 0; i < kinds.field_count(); ++i) fields.emplace(kinds.field(i)->name());
  for (const auto& [name, define] : list_kinds()) files.insert(name);
  EXPECT_EQ(fields, files);
}

TEST(WorkloadKinds, EachHasAPlanAndListsWhatItMeasures) {
  for (const pb::Workload& workload : one_of_each_kind()) {
    SCOPED_TRACE(kind_of(workload));
    const WorkloadKind& kind = definition_of(workload);
    ASSERT_NE(kind.plan, nullptr);
    const PlannedWorkload model(workload);
    EXPECT_FALSE(model.plan.probes.empty());
    EXPECT_EQ(model.plan.swap_stage >= 0, kind.link_metric != nullptr);
    if (kind.link_metric != nullptr) {
      EXPECT_EQ(std::ranges::count(kind.metrics, kind.link_metric), 1);
    }
    if (kind.device_speeds == nullptr) continue;
    for (const DeviceSpeed& speed : kind.device_speeds(model, {0, 1})) {
      EXPECT_EQ(std::ranges::count(kind.metrics, speed.metric), 1);
      EXPECT_TRUE(speed.stage >= 0 || kind.own_time != nullptr);
    }
  }
}

TEST(WorkloadKinds, EachDrillPassesWhenHealthyAndNoticesAFlippedBit) {
  TestDevice cpu;
  for (const pb::Workload& workload : one_of_each_kind()) {
    if (!definition_of(workload).is_drill) continue;
    SCOPED_TRACE(kind_of(workload));
    LoneDrill drill(cpu, kind_of(workload) + ": {}");
    EXPECT_TRUE(drill.run(0).mismatches().empty());
    // Without a partner, some do no work.
    if (definition_of(workload).needs_a_partner) continue;
    const auto flip = [&](int stage, TensorView result) {
      if (stage == 0) cpu.device->engine().alter(result, 0, 0, 1);
    };
    EXPECT_FALSE(drill.run(0, flip).mismatches().empty());
  }
}

}  // namespace
}  // namespace shakedown
