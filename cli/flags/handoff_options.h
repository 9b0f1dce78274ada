// The flags of `serve` that hand verdicts to schedulers.
#pragma once

#include <vector>

#include "cli/flags/command_line.h"
#include "coordinator/handoff/handoff.h"

namespace shakedown {

std::vector<Flag> handoff_flags();

// Throws InputError.
HandoffOptions read_handoff_options(const Arguments& arguments);

}  // namespace shakedown
