// Start-up: the ranks meet, learn where the coordinator is, and are done with MPI.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"
#include "worker/agent/world.h"

namespace shakedown {

// A process's place among those of its host.
struct Seat {
  int rank = 0;
  int local_rank = 0;
  int local_size = 1;
  bool launched = false;
};

// What a launcher's variables say before MPI is started.
struct Launch {
  bool launched = false;
  bool leads = true;  // This is rank 0.
  std::optional<int> ranks = 1;
};

// Throws std::runtime_error under a launcher whose ranks cannot meet.
Launch detect_launch();

class Launcher {
 public:
  // MPI's calls have no deadline and cannot be interrupted. So until it is finalised, another
  // thread calls `watch` every 50 ms, which may end the process. Throws std::runtime_error.
  Launcher(const Launch& launch, const std::function<void()>& watch);

  // Rank 0 hears everyone's greeting, by rank, and then sends the invitation, or an empty one.
  const std::vector<pb::Greeting>& gather(const pb::Greeting& own);
  void invite(const pb::Invitation& invitation);

  // Any other rank greets, and gets the invitation.
  pb::Invitation greet(const pb::Greeting& own);

  // Known once the invitation has been sent or received.
  const Seat& seat() const { return seat_; }

 private:
  void take_seat(const pb::Invitation& invitation);

  std::jthread watchdog_;
  std::unique_ptr<World> world_;
  Seat seat_;
  std::vector<pb::Greeting> greetings_;
};

// `refusal` is this rank's complaint about its input, if it has one.
pb::Greeting make_greeting(const std::string& node_name, const std::string& refusal);

std::string host_name();

}  // namespace shakedown
