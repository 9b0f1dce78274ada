#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// A case for the run, for each workload and for each host, and a skipped one for each thing that
// was not covered. Only a run that has passed has no failure and no error.
std::string to_junit(const pb::Report& report);

}  // namespace shakedown
