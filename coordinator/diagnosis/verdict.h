#pragma once

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// Sets the verdicts of the run, its hosts and its replicas from the rest of the report, in which
// the replicas that have completed everything are marked as passed. A host fails only for an error
// that can be its hardware's.
void decide_verdicts(pb::Report& report);

int exit_code(pb::Verdict verdict);

}  // namespace shakedown
