#pragma once

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

// The driver and the libraries against each other, the GPU's architecture, and the other hosts.
// Hosts with the same trouble share a finding.
Findings judge_versions(const Hardware& hardware);

}  // namespace shakedown
