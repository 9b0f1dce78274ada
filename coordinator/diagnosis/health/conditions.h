#pragma once

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

// Gives an error one line on the heat, the throttling and the display of each of its GPUs, whether
// or not they are findings themselves. `everyone` is by id.
void add_conditions(pb::Finding& finding, const Hardware& hardware, const Members& everyone);

}  // namespace shakedown
