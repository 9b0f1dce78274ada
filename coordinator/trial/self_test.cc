#include "coordinator/trial/self_test.h"

#include "base/mix.h"
#include "coordinator/diagnosis/results/replays.h"
#include "proto/protocol.h"
#include "workloads/spec/faults.h"

namespace shakedown {
namespace {

bool names_exactly(const pb::Finding& finding, const pb::Fault& fault) {
  return finding.kind() == F::SILENT_CORRUPTION && finding.replicas_size() == 1 &&
         finding.replicas(0) == fault.replica() && finding.step() == fault.step() &&
         finding.layer() == fault.layer() && finding.pass() == fault.pass();
}

// Takes the flip out of a drill's mismatches, so that it cannot hide a real fault of its replica.
bool take_out(const PlannedWorkload& model, const pb::Fault& planted, RoundRecord& record) {
  auto& mismatches = *record.facts[planted.replica()].mutable_steps(0)->mutable_mismatches();
  const int checked_in = model.kind->checking_call(static_cast<int>(planted.call()));
  for (auto mismatch = mismatches.begin(); mismatch != mismatches.end(); ++mismatch) {
    const Stage& stage = model.plan.stages[mismatch->stage()];
    if (model.graph.nodes[stage.node].name != planted.layer() || stage.call != checked_in) continue;
    const bool shows_it =
        (mismatch->expected_bits() ^ mismatch->actual_bits()) == 1ULL << planted.bit();
    if (mismatch->count() > 1) {
      mismatch->set_count(mismatch->count() - 1);
      if (shows_it) mismatch->clear_address();
      if (shows_it) mismatch->clear_sm();
      return true;
    }
    if (!shows_it) continue;
    mismatches.erase(mismatch);
    return true;
  }
  return false;
}

}  // namespace

// In step 0 the vote is decisive however few replicas a class has.
pb::Fault plant_flip(const TrialSpec& spec) {
  return draw_fault({.step = 0}, spec.model->graph, spec.model->plan,
                    {static_cast<std::uint32_t>(spec.members.size())}, kStepsPerRound,
                    derive(spec.seed, hash_text(spec.workload->name())));
}

SelfTest judge_self_test(const PlannedWorkload& model, const Schedule& schedule, RoundRecord record,
                         const pb::Fault& planted) {
  SelfTest test{.others = judge_round(model, schedule, {&record, 1})};
  test.noticed = !test.others.empty();
  if (!model.is_drill()) {
    test.traced = std::erase_if(test.others, [&](const pb::Finding& one) {
                    return names_exactly(one, planted);
                  }) > 0;
  } else if (take_out(model, planted, record)) {
    test.traced = true;
    test.others = judge_round(model, schedule, {&record, 1});
    // They are reported only if no later round has them.
    for (pb::Finding& finding : test.others) blame_chance(finding);
  }
  return test;
}

}  // namespace shakedown
