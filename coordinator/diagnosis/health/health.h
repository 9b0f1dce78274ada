// From sensors, counters, topology and the kernel's log to findings. docs/health.md has the rules.
#pragma once

#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

struct RunState {
  bool replicas_were_stopped = false;
  bool is_over = false;   // No more samples will come.
  bool is_check = false;  // `shakedown health`: the whole host, a few samples, and no load of ours.
};

// One finding for each fault, which names its parts. Where replicas have failed or been killed, the
// Xid events and the resends that this causes are no news.
Findings judge_health(const Hardware& hardware, const Members& members, const RunState& run);

// What could not be read or could not be judged, and on which hosts.
std::vector<std::string> hardware_gaps(const Hardware& hardware,
                                       const RunState& run = {.is_over = true});

// Gives an error one line on the heat, the throttling and the display of each of its GPUs, whether
// or not they are findings themselves. `everyone` is by id.
void add_conditions(pb::Finding& finding, const Hardware& hardware, const Members& everyone);

}  // namespace shakedown
