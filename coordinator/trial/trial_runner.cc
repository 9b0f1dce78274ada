#include "coordinator/trial/trial_runner.h"

#include <algorithm>
#include <set>

namespace shakedown {
namespace {

constexpr Milliseconds kTick{40};

}  // namespace

void TrialRunner::launch(TrialSpec spec) {
  Trial& trial = running_.emplace_back(fleet_, std::move(spec));
  for (const Member& member : trial.spec().members) by_replica_[member.id] = &trial;
  if (!observer_.interruption()) trial.tick();
}

std::optional<TrialRunner::Ended> TrialRunner::next() {
  while (!running_.empty()) {
    if (observer_.interruption()) cancel_all();
    const auto trial = any_over_ ? std::ranges::find_if(running_, &Trial::is_over) : running_.end();
    any_over_ = trial != running_.end();
    if (!any_over_) {
      advance();
      continue;
    }
    Ended ended{trial->spec(), trial->result()};
    for (const Member& member : ended.spec.members) by_replica_[member.id] = nullptr;
    running_.erase(trial);
    if (ended.spec.counts()) builder_.add(ended.result.findings);
    if (!ended.result.completed) post_pending();
    return ended;
  }
  return std::nullopt;
}

void TrialRunner::cancel_all() {
  for (Trial& trial : running_) {
    if (!trial.is_over()) trial.cancel();
  }
  any_over_ = true;
}

// Time-outs are looked at only when all that has arrived has been taken in.
void TrialRunner::advance() {
  observer_.on_progress(running_.front().progress());
  std::set<Trial*> due;
  for (const Fleet::Event& event : fleet_.poll()) {
    Trial* trial = by_replica_[event.replica];
    if (trial == nullptr) continue;
    trial->take(event.replica, event.message);
    due.insert(trial);
  }
  if (fleet_.now() - last_tick_ >= kTick) {
    last_tick_ = fleet_.now();
    for (Trial& trial : running_) {
      due.insert(&trial);
      const std::optional<Milliseconds>& end = trial.spec().cancel_at;
      if (end && fleet_.now() >= *end && !trial.is_over()) trial.cancel();
    }
  }
  bool news = false;
  for (Trial* trial : due) {
    trial->tick();
    if (const std::optional<StepTimes> lap = trial->take_lap()) {
      for (const StepTimes::Replica& replica : lap->replicas)
        builder_.reach(replica.id, lap->steps);
      observer_.on_step_times(*lap);
    }
    news = trial->has_news() || news;
    any_over_ = any_over_ || trial->is_over();
  }
  const bool conditions_changed = builder_.refresh();
  if (news) post_pending();
  if (conditions_changed) cancel_the_unfit();
  builder_.show_progress();
}

// A GPU that overheats must not run on for hours, nor its peers wait out one that is gone. A trial
// with trouble of its own ends by itself, and knows more.
void TrialRunner::cancel_the_unfit() {
  for (Trial& trial : running_) {
    Members members = trial.spec().members;
    std::erase_if(members, [&](const Member& one) {
      return std::ranges::binary_search(trial.spec().on_trial, one.id);
    });
    if (trial.is_over() || trial.is_in_trouble() || builder_.are_fit(members)) continue;
    trial.cancel();
    any_over_ = true;
  }
}

void TrialRunner::post_pending() {
  Findings pending;
  for (Trial& trial : running_) {
    if (trial.spec().counts()) append(pending, trial.findings());
  }
  builder_.set_pending(std::move(pending));
}

}  // namespace shakedown
