#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "coordinator/run/run.h"

namespace shakedown {

// What a run has to meet, and how it has compared so far. The findings come from elsewhere.
class Criteria {
 public:
  // `request` outlives it.
  explicit Criteria(const RunRequest& request);

  void add_workers(std::span<const pb::Hello> hellos);
  // For a new cycle, or one that resumes after so many workloads. What the report has so far stays
  // unless something worse comes.
  void go_on_from(const pb::Report& report, std::size_t workloads);
  // `result` has its verdict.
  void add_workload(const pb::WorkloadResult& result, const Regressions& regressions);

  // Why --min or --baseline has held the run to nothing.
  std::vector<std::string> unmeasured(const pb::Report& report) const;

  // No speed passes before all workloads have run.
  void write_in(pb::Report& report) const;

 private:
  pb::Criterion of_floor(const Floor& floor, const pb::Report& report) const;
  pb::Criterion of_baseline(const pb::Report& baseline) const;
  bool has_compared_with_baseline() const;
  pb::Verdict verdict_of_speeds(bool measured, bool missed) const;

  const RunRequest& request_;
  std::vector<pb::Criterion> earlier_;
  std::vector<pb::Criterion> of_workers_;
  std::map<const Floor*, LowestSpeed> under_floors_;
  std::vector<pb::Criterion> of_baseline_;  // These two have one for each workload and metric.
  std::vector<pb::Criterion> of_hardware_;
  std::int64_t compared_ = 0;  // With the baseline.
  std::int64_t not_compared_ = 0;
  std::size_t workloads_ = 0;
};

}  // namespace shakedown
