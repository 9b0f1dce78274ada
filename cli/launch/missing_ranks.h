// Where the ranks that never came should have been.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// What the launcher's variables say of all the ranks.
struct RankPlacement {
  std::string nodes;           // Slurm's, as in "gpu[01-03,7],login".
  std::string tasks_per_node;  // As in "8(x2),4".
  bool indexed_job = false;
};

RankPlacement read_rank_placement();

// Gives a host and a node name to each greeting that is marked absent, if the ranks that came bear
// out Slurm's list of nodes or else the `expected` hosts, or are named after their pods. Otherwise
// its names stay empty. `greetings` is by rank.
void name_missing_ranks(const RankPlacement& placement, const std::vector<std::string>& expected,
                        std::vector<pb::Greeting>& greetings);

}  // namespace shakedown
