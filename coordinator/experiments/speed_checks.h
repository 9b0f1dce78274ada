#pragma once

#include "coordinator/diagnosis/speed/links.h"
#include "coordinator/experiments/experiments.h"

namespace shakedown {

// Looks for outliers among the devices and the links of one workload's completed trials, which have
// no replica in common. One is a finding only if a second measurement, in a trial of its own, says
// so too.
class SpeedChecks {
 public:
  SpeedChecks(const Fleet& fleet, Laboratory& laboratory, Ledger& ledger, RunObserver& observer,
              const std::vector<Trials::Ended>& completed)
      : fleet_(fleet),
        laboratory_(laboratory),
        ledger_(ledger),
        observer_(observer),
        completed_(completed) {}

  struct Outcome {
    ReplicaIds compared;
    ReplicaIds doubtful;  // They seemed slow, and could not be timed again.
    bool failed = false;
  };
  Outcome run() &&;

 private:
  void check_devices();
  void check_links();
  Speeds judge(std::vector<Timing> timings) const;
  std::vector<Timing> time_devices_again();
  // Times it again, and returns whether it is slow then too.
  bool confirm(LinkComparison& slow);
  void doubt(const Link& link);
  std::optional<Link> time_alone(const Link& link);
  void report(Findings findings);

  const Fleet& fleet_;
  Laboratory& laboratory_;
  Ledger& ledger_;
  RunObserver& observer_;
  const std::vector<Trials::Ended>& completed_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::optional<Link>> typical_;  // Timed alone.
  Outcome outcome_;
};

}  // namespace shakedown
