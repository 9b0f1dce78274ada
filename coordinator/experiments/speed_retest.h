#pragma once

#include "coordinator/diagnosis/speed/slow_ports.h"
#include "coordinator/experiments/experiment_runner.h"

namespace shakedown {

// Measures a part of a workload's work again, on fewer replicas.
class SpeedRetest {
 public:
  // All outlive it. `pattern` is a completed trial of the workload.
  SpeedRetest(const ExperimentTools& with, const TrialRunner::Ended& pattern)
      : with_(with), pattern_(pattern) {}

  // Side by side, so no two have a replica in common. Each gives the figures of that metric, unless
  // it could not be timed.
  std::vector<std::optional<Figures>> time_groups(const std::string& metric,
                                                  const std::vector<Members>& groups);
  std::vector<std::optional<Link>> time_links(const std::vector<TestLink>& probes);

 private:
  TrialSpec spec_for(const Members& members) const;
  std::vector<std::optional<Figures>> run(const std::string& metric, std::vector<TrialSpec> specs);

  ExperimentTools with_;
  const TrialRunner::Ended& pattern_;
};

// With one replica on each host, holds each to its own ports, so that each port is timed alone.
void hold_to_own_ports(TrialSpec& spec, const Topology& topology);

}  // namespace shakedown
