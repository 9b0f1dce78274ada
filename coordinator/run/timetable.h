#pragma once

#include <optional>
#include <vector>

#include "base/clock.h"
#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// A workload's place in a suite that has a duration.
struct Slot {
  int suite = -1;  // None, for a workload outside such a suite.
  Milliseconds suite_duration{};
  double share = 0;  // None, for one that keeps its own length.
};

// The sum of the suites' durations.
Milliseconds planned_time(const std::vector<Slot>& slots);

// Says which workload is next, and when it is to end. It shares out what is left of a suite's time
// among the workloads that are left, so that start-up, warm-ups and overruns do not add to it. Only
// the time in a suite counts as served.
class Timetable {
 public:
  // It goes on from `state`, which for a new run is that of `first_schedule`.
  Timetable(std::vector<Slot> slots, pb::Schedule state);

  // No cycle is longer than `longest_cycle`. Without that there is one.
  static pb::Schedule first_schedule(const std::vector<Slot>& slots,
                                     std::optional<Milliseconds> longest_cycle);

  // Counts the start-up towards the first suite, if the run begins with one.
  void count_start_up(Milliseconds time);

  bool is_over() const { return state_.complete(); }
  int workload() const { return static_cast<int>(state_.workload()); }
  std::uint32_t cycle() const { return state_.cycle(); }
  // How many workloads have ended, through all cycles.
  std::uint32_t position() const { return (cycle() - 1) * slots_.size() + state_.workload(); }

  // Returns when the workload is to end, if it has a share.
  std::optional<Milliseconds> begin(Milliseconds now);
  // The time that went into a finding is not taken from the other workloads.
  void end(Milliseconds now, bool with_a_finding);
  // The workload is not over, and no more time is served.
  void halt(Milliseconds now);

  pb::Schedule state(Milliseconds now) const;

 private:
  double time_for_the_rest_of(const Slot& slot) const;
  double shares_of(int suite, std::size_t from) const;
  void end_cycle();

  std::vector<Slot> slots_;
  pb::Schedule state_;
  std::optional<Milliseconds> serving_since_;
  double start_up_seconds_ = 0;
};

}  // namespace shakedown
