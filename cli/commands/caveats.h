// What `import` and `check` say of how far a workload stands for its model.
#pragma once

#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

// A blank line, the heading and its items; nothing if there are none.
std::string describe_list(const std::string& heading, const std::vector<std::string>& items);

// The hazards, what is left out and what else is approximated, each with what it means for a run.
std::string describe_caveats(const pb::Workload& workload);

}  // namespace shakedown
