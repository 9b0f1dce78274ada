#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/control/hub.h"
#include "coordinator/control/observer.h"

namespace shakedown {

// The workers of a run, addressed by replica. Replicas are numbered by rank, then by slot.
class Fleet {
 public:
  struct Replica {
    int stream = 0;
    std::uint32_t slot = 0;
    pb::DeviceInfo device;
    std::uint32_t pid = 0;
    bool running = false;
    bool lost = false;  // With its worker.
  };

  // A replica's own event, its flight recorder, or its exit, which a lost worker counts as.
  struct Event {
    std::uint32_t replica = 0;
    pb::WorkerEvent message;
  };

  Fleet(Hub& hub, RunObserver& observer) : hub_(hub), observer_(observer) {}

  // Waits for the workers of that many ranks, and returns those that did not come in that time or
  // before an interruption. Only if all came are there replicas.
  std::vector<std::uint32_t> join(std::uint32_t ranks, std::chrono::milliseconds patience);

  const std::vector<pb::Hello>& hellos() const { return hellos_; }
  const std::vector<Replica>& replicas() const { return replicas_; }
  bool has_lost_a_worker() const;

  // Starts a process for each replica that has none.
  void start();
  void send(std::uint32_t replica, const pb::ReplicaCommand& command);
  // Waits up to 50 ms.
  std::optional<Event> next();
  // Ends all processes, and waits a bounded time for that. Their last events are dropped.
  void stop(std::chrono::milliseconds grace);

 private:
  void route(Hub::Event event);
  void lose(std::uint32_t replica);

  Hub& hub_;
  RunObserver& observer_;
  std::vector<pb::Hello> hellos_;
  std::vector<Replica> replicas_;
  std::map<int, std::vector<std::uint32_t>> by_stream_;
  std::deque<Event> pending_;
};

}  // namespace shakedown
