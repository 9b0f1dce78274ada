#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "proto/control.pb.h"
#include "worker/agent/child.h"

namespace shakedown {

// Watches one replica process from a thread of its own. It reports the start, then the replica's
// events, output and flight recorder as they come, and last the exit.
class Supervisor {
 public:
  using Report = std::function<void(pb::WorkerEvent)>;

  // Throws std::system_error.
  Supervisor(const std::vector<std::string>& command, const Environment& environment,
             Report report);

  // A replica that does not take the command is frozen or gone, which is found in other ways.
  void send(const pb::ReplicaCommand& command) const { child_.channel().send(command); }

  // Asks it to leave, and kills it after `grace`. It does not wait.
  void stop(std::chrono::milliseconds grace);

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& abandon);
  bool relay_event();
  void relay_output();
  void relay_recorder();
  pb::Recorder read_recorder() const;

  Child child_;
  Report report_;
  std::atomic<Clock::time_point> kill_at_ = Clock::time_point::max();
  Clock::time_point next_reading_;
  std::string last_reading_;
  std::jthread thread_;
};

}  // namespace shakedown
