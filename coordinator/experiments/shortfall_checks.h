#pragma once

#include "coordinator/diagnosis/speed/floors.h"
#include "coordinator/diagnosis/speed/like_groups.h"
#include "coordinator/experiments/speed_retest.h"

namespace shakedown {

// Holds the speeds of one workload's completed trials against their floors, and its groups against
// like groups. What shares a path with others, or ran only briefly, is first measured again.
class ShortfallChecks {
 public:
  // All outlive it.
  ShortfallChecks(const ExperimentTools& with, SpeedRetest& retest,
                  const std::vector<TrialRunner::Ended>& completed, const SlowReasons& reasons)
      : with_(with), retest_(retest), completed_(completed), reasons_(reasons) {}

  struct Outcome {
    Shortfalls shortfalls;
    AreaFindings stragglers;
    ReplicaIds doubtful;  // They seemed slow, and could not be timed again.
  };
  // The metrics that `floors` cover are left to them.
  Outcome run(const std::vector<Floor>& floors) &&;

 private:
  struct Candidate {
    pb::Measurement measured;
    Members of;
    Area area{};
    bool has_own_floor = false;  // The hardware's, and none from --min.
    std::optional<LikeGroups> peers;

    bool is_slow() const;
  };

  std::vector<Candidate> find_candidates(const std::vector<Floor>& floors) const;
  bool is_accounted_for(const Candidate& one) const;
  void check(std::vector<Candidate> candidates);
  // Returns whether any was slow again.
  bool time_again(std::vector<Candidate> wave);
  void report(const Candidate& slow);
  Members find_slow_hosts(const Candidate& slow);

  ExperimentTools with_;
  SpeedRetest& retest_;
  const std::vector<TrialRunner::Ended>& completed_;
  const SlowReasons& reasons_;
  int searches_ = 0;
  Outcome outcome_;
};

}  // namespace shakedown
