#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "worker/agent/replicas/child.h"

namespace shakedown {

// Watches one replica process from a thread of its own. It reports the start, then the replica's
// events, output and flight recorder as they come, and last the exit. No call waits for the
// replica.
class Supervisor {
 public:
  using Report = std::function<void(pb::WorkerEvent)>;

  // Throws std::system_error.
  Supervisor(const std::vector<std::string>& command, const Environment& environment,
             Report report);

  // It answers a Recall itself, also for a replica that is frozen or gone.
  void send(const pb::ReplicaCommand& command);

  void report_recorder(bool even_if_unchanged);

  // Asks it to leave, and kills it after `grace`.
  void stop(Milliseconds grace);

 private:
  void watch(const std::stop_token& abandon);
  void await_exit(const std::stop_token& abandon);
  void look();
  void relay_events();
  pb::Recorder read_recorder() const;

  Child child_;
  Report report_;
  std::atomic<Clock::time_point> kill_at_ = Clock::time_point::max();
  std::atomic<Milliseconds> frozen_;
  Clock::time_point next_reading_;
  std::mutex mutex_;  // Guards the next two.
  std::string last_reading_;
  std::deque<pb::RoundDigests> remembered_;
  std::jthread thread_;
};

}  // namespace shakedown
