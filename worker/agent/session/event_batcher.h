#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// A worker's events on their way out, in order. Routine ones wait as long as the coordinator
// allows, to share a message; any other takes them all with it at once.
class EventBatcher {
 public:
  using Time = Clock::time_point;

  // Learns from a command what may wait.
  void note(const pb::WorkerCommand& command);
  void post(pb::WorkerEvent event, Time now);

  // When take() is to be called; never while it is empty.
  Time due() const { return due_; }
  pb::WorkerEvent take();

 private:
  struct Slot {
    Milliseconds hold{};
    std::set<std::uint32_t> may_wait;  // The tickets of rounds that others follow.
    bool called = false;               // A ping waits for its answer.
  };

  Milliseconds longest_delay_of(const pb::WorkerEvent& event);

  std::map<std::uint32_t, Slot> slots_;
  Milliseconds hold_for_samples_{};
  pb::Events held_;
  Time due_ = Time::max();
};

}  // namespace shakedown
