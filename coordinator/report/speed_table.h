// Measured speeds beside the expected ones.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// For each metric and path that has an expected value, the measurement with the lowest ratio,
// without its replicas.
std::vector<pb::Measurement> lowest_ratios(const pb::WorkloadResult& result);

// Each row has a name. One without a ratio has no measured value.
using SpeedRows = std::vector<std::pair<std::string, pb::Measurement>>;
std::string format_speed_table(const std::string& heading, const SpeedRows& rows);

}  // namespace shakedown
