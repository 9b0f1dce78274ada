#pragma once

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// Sets the verdicts of the run and of its hosts from the rest of the report. A pass needs every
// workload to have passed; a host fails only for a finding that can be its hardware's or its
// set-up's.
void decide_verdicts(pb::Report& report);

int exit_code(pb::Verdict verdict);

}  // namespace shakedown
