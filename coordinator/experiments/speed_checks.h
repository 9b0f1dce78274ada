#pragma once

#include "coordinator/diagnosis/speed/floors.h"
#include "coordinator/experiments/speed_retest.h"

namespace shakedown {

// Judges the speeds of one workload's completed trials, which have no replica in common: devices
// and links against their peers, and then all that is left against the hardware. An outlier is a
// finding only if a second measurement, in a trial of its own, says so too.
class SpeedChecks {
 public:
  SpeedChecks(const ExperimentTools& with, const std::vector<TrialRunner::Ended>& completed)
      : with_(with),
        completed_(completed),
        reasons_(with.fleet.hardware(), with.fleet.topology(), connections_) {}

  struct Outcome {
    ReplicaIds compared;
    ReplicaIds doubtful;  // They seemed slow, and could not be timed again.
    bool failed = false;
  };
  Outcome run(const std::vector<Floor>& floors) &&;

 private:
  void check_devices();
  void check_links();
  void check_ports(LinkComparisons& links);
  Speeds judge(std::vector<Timing> timings) const;
  std::vector<Timing> time_devices_again();
  // Times it again, and returns whether it is slow then too.
  bool confirm(LinkComparison& slow);
  void doubt(const Link& link);
  std::optional<Link> time_alone(const Link& link);
  void report(const AreaFindings& findings);
  void report(Shortfalls shortfalls);

  ExperimentTools with_;
  const std::vector<TrialRunner::Ended>& completed_;
  Connections connections_;
  SlowReasons reasons_;
  std::optional<SpeedRetest> retest_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::optional<Link>> typical_;  // Timed alone.
  Outcome outcome_;
};

}  // namespace shakedown
