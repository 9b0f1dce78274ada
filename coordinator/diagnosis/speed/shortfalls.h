// Measurements against what the user expects: the floors of --min, and the report of --baseline.
#pragma once

#include "coordinator/diagnosis/findings.h"

namespace shakedown {

struct Floor {
  std::string workload;  // Empty for all that have the metric.
  std::string metric;
  double value = 0;

  bool covers(const std::string& name) const { return workload.empty() || workload == name; }
  std::string text() const;
};

// `members` is by id.
Findings judge_floors(const std::vector<Floor>& floors, const pb::WorkloadResult& result,
                      const Members& members);

// Those that none of the report's measurements was held against.
std::vector<Floor> unmeasured(const std::vector<Floor>& floors, const pb::Report& report);

struct Regressions {
  Findings findings;
  std::vector<std::string> gaps;
};

// A speed is compared with that of the same devices in the same work, if that passed.
Regressions judge_baseline(const pb::Report& baseline, const pb::WorkloadResult& result,
                           const Members& members);

}  // namespace shakedown
