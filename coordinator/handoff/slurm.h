// The text that goes to scontrol and comes from it.
#pragma once

#include <string>
#include <vector>

#include "coordinator/handoff/scheduler.h"

namespace shakedown {

// "shakedown: REASON #1a2b3c4d". The checksum tells it from a reason that a person has written or
// edited, even one that begins in the same way.
std::string slurm_reason(const std::string& node, const std::string& reason);

// Both read the output of `scontrol show node`. Throws std::runtime_error if it lacks `node`.
std::vector<NodeNames> read_slurm_names(const std::string& shown);
NodeView read_slurm_node(const std::string& node, const std::string& shown);

}  // namespace shakedown
