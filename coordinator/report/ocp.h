#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// As the Open Compute Project's diagnostic output 2.0: one step for each workload, and a last one
// for the hosts.
std::string to_ocp(const pb::Report& report);

}  // namespace shakedown
