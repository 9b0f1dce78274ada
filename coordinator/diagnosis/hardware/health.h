// From sensors, error counters and Xid events to findings. docs/findings.md states the thresholds.
#pragma once

#include "coordinator/diagnosis/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

struct RunState {
  bool replicas_were_stopped = false;
  bool is_over = false;  // No more samples will come.
};

// At most one finding of each kind for a GPU, and one for a host's ports. Where replicas have
// failed or been killed, the Xid events that programs cause are no news.
Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run);

}  // namespace shakedown
