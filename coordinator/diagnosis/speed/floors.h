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

// Gives the measurements that one of these covers its value as their floor, in the place of the
// hardware's. One that names the workload wins over one that does not.
void set_floors(const std::vector<Floor>& floors, pb::WorkloadResult& result);
const Floor* find_floor(const std::vector<Floor>& floors, const std::string& workload,
                        const std::string& metric);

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
