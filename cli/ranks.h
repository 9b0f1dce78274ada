// How the ranks of a launcher learn where their coordinator is.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worker/agent/launcher.h"

namespace shakedown {

struct Meeting {
  std::string node_name;
  std::string refusal;  // What is wrong with this rank's flags or files.
  std::chrono::steady_clock::time_point began;
  std::optional<std::chrono::milliseconds> deadline;
  // The rest is rank 0's. Another thread calls the last two while MPI starts: to learn whether to
  // stop, and to end the process.
  std::function<pb::Invitation(const std::vector<pb::Greeting>&)> invite;
  std::function<std::optional<std::string>()> interruption;
  std::function<int(const std::string&)> give_up;
};

struct Place {
  Seat seat;
  pb::Invitation invitation;  // Without a port if there is nothing to do; rank 0 then says why.
};

// MPI is finalised when it returns. On rank 0 it throws any rank's refusal as InputError, and
// whatever `invite` throws.
Place meet(const Launch& launch, const Meeting& meeting);

}  // namespace shakedown
