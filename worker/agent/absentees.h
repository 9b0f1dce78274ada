// Where the ranks that never came should have been.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Slurm's "gpu[01-03,7],login". Empty if it is not of that form, or has more than kMostRanks.
std::vector<std::string> expand_node_list(const std::string& list);

// What the launcher's variables say of all the ranks.
struct Roster {
  std::string nodes;           // As above.
  std::string tasks_per_node;  // As in "8(x2),4".
  bool indexed_job = false;
};

Roster read_roster();

// Gives a host and a node name to each greeting that is marked absent: its node's under Slurm, its
// pod's in an Indexed Job, and otherwise "rank-N". `greetings` is by rank.
void name_absentees(const Roster& roster, std::vector<pb::Greeting>& greetings);

}  // namespace shakedown
