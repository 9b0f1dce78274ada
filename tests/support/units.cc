#include "tests/support/units.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/mix.h"
#include "tests/support/drills.h"
#include "worker/replica/session/trainer.h"
#include "workloads/kinds/units.h"
#include "workloads/plan/operations.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

class NoPeers : public Rendezvous {
  void publish(const std::string& /*key*/, const std::string& value) override { value_ = value; }
  std::string await(const std::string& /*key*/) override { return value_; }

  std::string value_;
};

}  // namespace

void expect_units_to_name_the_sm(TestDevice& subject, bool on_cpu) {
  Multiprocessors& sms = subject.device->multiprocessors();
  const SmIds cores = subject.device->identity().cores;
  for (const std::string& unit : unit_names(on_cpu)) {
    SCOPED_TRACE(unit);
    ASSERT_TRUE(sms.has(unit));
    LoneDrill drill(subject, fmt::format("units: {{only: [{}], calls: 12}}", unit));
    std::vector<std::uint64_t> digests;
    for (const std::uint32_t step : {0, 2, 3}) {
      const pb::StepFacts facts = drill.run(step);
      EXPECT_EQ(facts.mismatches_size(), 0) << facts.ShortDebugString();
      EXPECT_EQ(facts.sms_tested(), sms.shape().sms);
      digests.push_back(drill.first_digest());
    }
    EXPECT_EQ(digests[0], digests[1]);
    EXPECT_NE(digests[0], digests[2]);

    for (std::uint32_t seed = 0; seed < 4; ++seed) {
      const std::uint64_t noise = derive(hash_text(unit), seed);
      const auto number = static_cast<std::uint32_t>(noise % sms.shape().sms);
      const SmDefect defect{on_cpu ? cores[number] : number, 1ULL << (noise >> 58), mix(noise)};
      sms.spoil_next_run(defect);
      const pb::StepFacts facts = drill.run(3 * seed);
      ASSERT_EQ(facts.mismatches_size(), 1);
      const pb::Mismatch& found = facts.mismatches(0);
      EXPECT_EQ(found.count(), 1);
      EXPECT_EQ(found.expected_bits() ^ found.actual_bits(), defect.bits);
      EXPECT_TRUE(found.has_sm());
      EXPECT_EQ(found.sm(), defect.sm);
    }
  }
}

void expect_every_stage_to_repeat(TestDevice& subject, const std::string& workload) {
  SCOPED_TRACE(workload);
  const PlannedWorkload model(settle(load_text(workload, "test.yaml").workloads[0].spec, true));
  pb::Prepare prepare;
  prepare.set_replicas(1);
  *prepare.mutable_train() = model.spec.train();
  if (model.is_drill()) *prepare.mutable_drill() = model.spec;
  pb::Connect connect;
  connect.mutable_gradient_scales()->Resize(model.plan.parameter_count, 1024);
  const std::unique_ptr<TrialPart> part =
      model.is_drill() ? make_drill_part(*subject.device, prepare, subject.attempt)
                       : std::make_unique<Trainer>(*subject.device, prepare, subject.attempt);
  part->warm_up(prepare);
  NoPeers alone;
  part->connect(connect, alone);
  int repeated = 0;
  for (const Stage& stage : model.plan.stages) {
    if (stage.first_probe == stage.end_probe) continue;
    const pb::Operation operation = operation_of(model.plan, stage.first_probe);
    const std::optional<int> index = find_lone_stage(model.plan, operation);
    if (!index) continue;
    ASSERT_EQ(&model.plan.stages[*index], &stage);
    pb::Repeat request;
    request.set_stage(*index);
    request.set_calls(3);
    const pb::Repeated outcome = part->repeat(request);
    EXPECT_EQ(outcome.digests_size(), 1) << operation.ShortDebugString();
    EXPECT_EQ(outcome.wrong_calls(), 0) << operation.ShortDebugString();
    ++repeated;
  }
  EXPECT_GT(repeated, 2);
}

}  // namespace shakedown
