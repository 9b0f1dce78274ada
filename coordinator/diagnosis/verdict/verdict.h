#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// Sets the verdicts of the run, its hosts and its replicas from the rest of the report, in which
// the replicas that have completed everything are marked as passed. A host fails only for an error
// that can be its hardware's.
void decide_verdicts(pb::Report& report);

// Marks a report as a draft, in Report.inconclusive. Databases hold it, so it must never be
// reworded.
inline constexpr const char* kUnfinished = "the run has not finished";

// Makes a report final that will not be finished, and so cannot pass.
void break_off(pb::Report& report, const std::string& why);

int exit_code(pb::Verdict verdict);

}  // namespace shakedown
