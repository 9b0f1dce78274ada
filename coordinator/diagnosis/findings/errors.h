// From one error of a library or a process to a kind of finding.
#pragma once

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// The library of the error that stands for a worker's broken stream.
inline constexpr const char* kWorkerLibrary = "worker";

// UNCLASSIFIED for an error of this program itself.
pb::Finding::Kind classify(const pb::ReplicaError& error);

// With the kind's summary, disposition and action, and the error quoted.
pb::Finding start_finding(pb::Finding::Kind kind, const pb::ReplicaError& error = {});

}  // namespace shakedown
