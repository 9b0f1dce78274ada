#include "coordinator/experiments/repeat_trial.h"

#include "proto/protocol.h"
#include "workloads/plan/operations.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostReadings = 300;

pb::Repeat request_for(const StepPlan& plan, const pb::Operation& operation) {
  pb::Repeat request;
  request.set_stage(find_lone_stage(plan, operation).value());
  request.set_step(operation.step());
  request.set_shard(operation.shard());
  return request;
}

TrialSpec led_by(RepeatSearch& search, TrialSpec spec) {
  spec.repeats = &search;
  return spec;
}

}  // namespace

void tick_in_time(Trial& trial, Milliseconds now) {
  if (!trial.is_over()) trial.tick();
  if (!trial.is_over() && now >= trial.spec().cancel_at) trial.cancel();
}

RepeatTrial::RepeatTrial(Fleet& fleet, TrialSpec spec, const pb::Operation& operation,
                         RepeatSearch::Limits limits)
    : fleet_(fleet),
      search_(request_for(spec.model->plan, operation), limits),
      trial_(fleet, led_by(search_, std::move(spec))) {}

void RepeatTrial::tick() {
  if (trial_.is_over()) return;
  tick_in_time(trial_, fleet_.now());
  if (trial_.is_over()) search_.stop();
  const auto& sample = fleet_.hardware().devices().at(trial_.spec().members[0].device).latest;
  if (search_.whole().calls() == 0 || !sample || readings_.size() == kMostReadings) return;
  first_call_ = first_call_.value_or(fleet_.now());
  const double seconds = Seconds(fleet_.now() - *first_call_).count();
  if (seconds < static_cast<double>(readings_.size())) return;
  readings_.emplace_back().set_seconds(seconds);
  *readings_.back().mutable_sample() = *sample;
}

void RepeatTrial::cancel() {
  if (!trial_.is_over()) trial_.cancel();
  search_.stop();
}

pb::Finding RepeatTrial::judge(const pb::Finding& finding) const {
  pb::Finding judged = finding;
  if (search_.whole().calls() > 0) {
    const Member& member = trial_.spec().members[0];
    judged = judge_repeats(finding, *trial_.spec().model, search_,
                           {member, static_cast<std::uint32_t>(fleet_.sms_of(member.id).size())});
    judged.mutable_repeats()->mutable_readings()->Add(readings_.begin(), readings_.end());
    judged.mutable_repeats()->set_workload(workload_that_shows_it(finding.operation()));
  }
  if (const Findings& failures = trial_.result().findings; !failures.empty()) {
    add_experiment(judged, "repeat the operation",
                   "fails with " + F::Kind_Name(failures[0].kind()));
  } else if (search_.whole().calls() == 0) {
    add_experiment(judged, "repeat the operation", "not run: no time was left");
  }
  return judged;
}

// A device that never disagrees with itself needs the steps, and peers.
std::string RepeatTrial::workload_that_shows_it(const pb::Operation& operation) const {
  const TrialSpec& spec = trial_.spec();
  pb::Workload workload = *spec.workload;
  workload.clear_description();
  workload.clear_groups();
  workload.clear_fit();
  if (workload.train().has_global_batch()) workload.mutable_train()->set_batch(spec.batch);
  workload.set_steps(search_.has_recurred() ? kStepsPerRound : operation.step() + 1);
  if (search_.has_recurred()) *workload.mutable_repeat() = operation;
  return to_yaml(workload);
}

}  // namespace shakedown
