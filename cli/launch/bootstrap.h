// How the ranks of a launcher learn where their coordinator is.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "cli/flags/command_line.h"
#include "cli/launch/rendezvous.h"
#include "worker/agent/launch/greeting.h"
#include "worker/agent/launch/launch.h"

namespace shakedown {

struct Bootstrap {
  Launch launch = detect_mpi_launch();
  std::optional<RendezvousPlace> rendezvous;  // Without one, launched ranks meet through MPI.
  std::optional<Milliseconds> join_timeout;
  std::string node_name = host_name();
  std::string refusal;  // What is wrong with this rank's flags or files.
  Clock::time_point began = Clock::now();
  std::optional<Milliseconds> deadline;
  // The rest is rank 0's. The greetings are by rank. Another thread calls `give_up` if the
  // bootstrap is cut short, and ends the process with the code that it returns.
  std::function<pb::Invitation(const std::vector<pb::Greeting>&)> invite;
  std::function<int(const std::string&)> give_up;
  std::vector<std::string> expected_hosts;  // They may tell where an absent rank belongs.
};

struct BootstrapResult {
  LocalRank position;
  pb::Invitation invitation;  // Without a port if there is nothing to do; rank 0 then says why.
  std::jthread late_rank_rejecter;  // Rank 0's, for the ranks that come late to a rendezvous.
};

std::vector<Flag> bootstrap_flags();

// Throws InputError, or std::runtime_error under a launcher whose ranks cannot meet.
void read_bootstrap_flags(const Arguments& arguments, Bootstrap& bootstrap);

// MPI is finalised when it returns. On rank 0 it throws any rank's refusal as InputError, and
// whatever `invite` throws. Another rank throws if it finds no rank 0 at a rendezvous.
BootstrapResult run_bootstrap(const Bootstrap& bootstrap);

}  // namespace shakedown
