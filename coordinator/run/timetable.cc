#include "coordinator/run/timetable.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "coordinator/trial/trial_spec.h"

namespace shakedown {

Milliseconds planned_time(const std::vector<Slot>& slots) {
  std::map<int, Milliseconds> suites;
  for (const Slot& slot : slots) suites[slot.suite] = slot.suite_duration;
  Milliseconds sum{};
  for (const auto& [suite, duration] : suites) sum += duration;
  return sum;
}

Timetable::Timetable(std::vector<Slot> slots, pb::Schedule state)
    : slots_(std::move(slots)), state_(std::move(state)) {
  state_.set_complete(state_.workload() >= slots_.size());
}

pb::Schedule Timetable::first_schedule(const std::vector<Slot>& slots,
                                       std::optional<Milliseconds> longest_cycle) {
  const Milliseconds planned = planned_time(slots);
  pb::Schedule state;
  state.set_planned_seconds(Seconds(planned).count());
  state.set_cycle(1);
  state.set_cycles(longest_cycle ? (planned + *longest_cycle - 1ms) / *longest_cycle : 1);
  state.set_cycle_seconds(state.planned_seconds() / state.cycles());
  return state;
}

void Timetable::count_start_up(Milliseconds time) {
  if (slots_.front().suite < 0) return;
  start_up_seconds_ = Seconds(time).count();
  state_.set_served_seconds(start_up_seconds_);
}

double Timetable::shares_of(int suite, std::size_t from) const {
  double shares = 0;
  for (std::size_t i = from; i < slots_.size(); ++i)
    shares += slots_[i].suite == suite ? slots_[i].share : 0;
  return shares;
}

// A burn-in can resume in the middle of a suite.
double Timetable::time_for_the_rest_of(const Slot& slot) const {
  const double all = shares_of(slot.suite, 0);
  return Seconds(slot.suite_duration).count() * state_.cycle_seconds() / state_.planned_seconds() *
         (all > 0 ? shares_of(slot.suite, state_.workload()) / all : 1);
}

std::optional<Milliseconds> Timetable::begin(Milliseconds now) {
  const Slot& slot = slots_[state_.workload()];
  if (slot.suite < 0) return std::nullopt;
  serving_since_ = now;
  const double served = state_.served_seconds();
  if (!state_.has_suite_ends())
    state_.set_suite_ends(served - std::exchange(start_up_seconds_, 0) +
                          time_for_the_rest_of(slot));
  if (slot.share == 0) return std::nullopt;
  if (!state_.has_workload_ends())
    state_.set_workload_ends(served + std::max(state_.suite_ends() - served, 0.0) * slot.share /
                                          shares_of(slot.suite, state_.workload()));
  return now + std::chrono::round<Milliseconds>(Seconds(state_.workload_ends() - served));
}

void Timetable::halt(Milliseconds now) {
  if (const std::optional<Milliseconds> since = std::exchange(serving_since_, std::nullopt))
    state_.set_served_seconds(state_.served_seconds() + Seconds(now - *since).count());
}

void Timetable::end(Milliseconds now, bool with_a_finding) {
  halt(now);
  if (with_a_finding && state_.has_workload_ends())
    state_.set_served_seconds(std::min(state_.served_seconds(), state_.workload_ends()));
  state_.clear_workload_ends();
  const std::size_t next = state_.workload() + 1;
  if (next == slots_.size() || slots_[next].suite != slots_[next - 1].suite)
    state_.clear_suite_ends();
  state_.set_workload(next);
  if (next == slots_.size()) end_cycle();
}

// The cycles that are left share the time that is left, so an overrun does not move the end.
void Timetable::end_cycle() {
  const double left = state_.planned_seconds() - state_.served_seconds();
  if (cycle() >= state_.cycles() || left <= 0) {
    state_.set_cycles(cycle());
    state_.set_complete(true);
    return;
  }
  state_.set_cycle_seconds(left / (state_.cycles() - cycle()));
  state_.set_cycle(cycle() + 1);
  state_.set_workload(0);
}

pb::Schedule Timetable::state(Milliseconds now) const {
  using google::protobuf::util::TimeUtil;
  pb::Schedule state = state_;
  if (serving_since_)
    state.set_served_seconds(state.served_seconds() + Seconds(now - *serving_since_).count());
  const double left = state.complete() ? 0 : state.planned_seconds() - state.served_seconds();
  *state.mutable_saved() = TimeUtil::GetCurrentTime();
  state.mutable_ends()->set_seconds(state.saved().seconds() + std::lround(std::max(left, 0.0)));
  return state;
}

}  // namespace shakedown
