// Start-up: the ranks meet, learn where the coordinator is, and are done with MPI.
#pragma once

#include <chrono>
#include <memory>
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

class Launcher {
 public:
  // Greets the other ranks through MPI if a launcher started this process; `refusal` is this rank's
  // complaint about its input, if it has one. Ends the process as inconclusive if start-up is not
  // over within `patience`. Throws std::runtime_error if MPI cannot be used.
  Launcher(const std::string& refusal, std::chrono::milliseconds patience);

  const Seat& seat() const { return seat_; }
  const std::vector<pb::Greeting>& greetings() const { return greetings_; }  // By rank.

  // Returns rank 0's invitation, and finalises MPI. Every rank calls it once.
  pb::Invitation invite(const pb::Invitation& invitation);

 private:
  std::jthread watchdog_;
  std::unique_ptr<World> world_;
  Seat seat_;
  std::vector<pb::Greeting> greetings_;
};

std::string host_name();

}  // namespace shakedown
