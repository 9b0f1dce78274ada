// What the ranks tell each other at the start, however it travels.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// A process's place among those of its host.
struct LocalRank {
  int rank = 0;
  int local_rank = 0;
  int gpu_rank = 0;  // Among those that see the same GPUs.
  int gpu_ranks = 1;
  bool launched = false;
};

// `refusal` is this rank's complaint about its input, if it has one.
pb::Greeting make_greeting(const std::string& node_name, const std::string& refusal);

// A copy for each rank, with its position on its host.
std::vector<pb::Invitation> address_invitations(const std::vector<pb::Greeting>& greetings,
                                                const pb::Invitation& invitation);

LocalRank position_of(int rank, bool launched, const pb::Invitation& invitation);

std::string host_name();

}  // namespace shakedown
