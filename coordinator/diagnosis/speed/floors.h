// Measurements against what the user expects: the floors of --min, and the report of --baseline.
#pragma once

#include <map>

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

struct Floor {
  std::string workload;  // Empty for all that have the metric.
  std::string metric;
  double value = 0;

  bool covers(const std::string& name) const { return workload.empty() || workload == name; }
  std::string name() const;  // As "gemm.tflops".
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

bool is_measured(const Floor& floor, const pb::WorkloadResult& result);

// Of the measurements that it is given, the one that is lowest beside its floor.
class LowestSpeed {
 public:
  // `source` says how the floor came about, if it was not given.
  void add(const pb::WorkloadResult& result, const pb::Measurement& measured, double floor,
           const std::string& source = "");
  int count() const { return count_; }
  pb::Criterion criterion(const std::string& name) const;

 private:
  pb::Criterion lowest_;
  int count_ = 0;
};

struct Regressions {
  Findings findings;
  std::vector<std::string> gaps;
  std::map<std::string, LowestSpeed> compared;  // By metric.
  int not_compared = 0;
};

// A speed is compared with the baseline's standard for the same devices in the same work.
Regressions judge_baseline(const pb::Report& baseline, const pb::WorkloadResult& result,
                           const Members& members);

}  // namespace shakedown
