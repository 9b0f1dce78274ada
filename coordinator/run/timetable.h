#pragma once

#include <chrono>
#include <optional>
#include <span>

namespace shakedown {

// A workload's place in a suite that has a duration.
struct Slot {
  int suite = -1;  // None, for a workload outside such a suite.
  std::chrono::milliseconds suite_duration{};
  double share = 0;  // None, for one that keeps its own length.
};

// Shares out what is left of a suite's time among the workloads that are left, so that start-up,
// warm-ups and overruns do not add to it.
class Timetable {
 public:
  using Time = std::chrono::milliseconds;

  // When the first of `left` is to end, if it has a share. The first suite's time counts from
  // `began`.
  std::optional<Time> begin(std::span<const Slot> left, Time now, Time began) {
    const Slot& slot = left.front();
    if (slot.suite != suite_) end_ = (first_ ? began : now) + slot.suite_duration;
    suite_ = slot.suite;
    first_ = false;
    due_.reset();
    if (slot.share == 0) return std::nullopt;
    double shares = 0;
    for (const Slot& other : left) shares += other.suite == suite_ ? other.share : 0;
    due_ = now + std::chrono::round<Time>(std::max(end_ - now, Time{}) * (slot.share / shares));
    return due_;
  }

  // The time that went into a finding is not taken from the other workloads.
  void make_up_for_a_finding(Time now) {
    if (due_ && now > *due_) end_ += now - *due_;
  }

 private:
  int suite_ = -1;
  bool first_ = true;
  Time end_{};
  std::optional<Time> due_;
};

}  // namespace shakedown
