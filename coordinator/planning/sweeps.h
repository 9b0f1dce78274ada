#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// Which of a run's workloads are one workload at several values of a field.
struct SweepPlan {
  struct Point {
    std::string value;
    std::optional<int> workload;  // Absent if the value makes it invalid;
    std::string refusal;          // then this says why.
  };

  std::string name;
  std::string field;
  std::vector<Point> points;
};

pb::Sweep summarise_sweep(const SweepPlan& plan, const pb::Report& report);

}  // namespace shakedown
