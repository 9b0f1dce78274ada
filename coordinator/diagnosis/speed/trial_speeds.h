#pragma once

#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/reasons.h"

namespace shakedown {

// What the speeds of a completed trial depend on.
struct TrialConditions {
  const pb::Workload& workload;
  const PlannedWorkload& model;
  const Members& members;
  std::vector<std::optional<Load>> loads;  // By rank.
  const Connections& connections;
  bool beside_others = false;  // Other trials ran at the same time.
};

// Gives each link its path, and each measurement its expected value, as far as they are known.
void add_expected_speeds(Figures& figures, const TrialConditions& trial, const Topology& topology);

// For not_covered: the speeds of a workload that were held against no floor, and why.
std::vector<std::string> gaps_of_speeds(const pb::Workload& workload,
                                        const pb::WorkloadResult& result, const Members& everyone,
                                        const Topology& topology);

}  // namespace shakedown
