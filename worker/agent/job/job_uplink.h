#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "proto/job.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Sends a worker's news to the worker of rank 0, which judges. It never makes its caller wait, and
// keeps the news until it knows where that is.
class JobUplink {
 public:
  enum class State { unused, connecting, connected, over };

  void post(const pb::JobNews& news);
  // Only the first call counts.
  void connect(const pb::JobInvitation& invitation);
  // This worker judges, so it keeps nothing.
  void discard();

  State state() const;
  // Without one, a link that is over has failed.
  std::optional<pb::JobOutcome> outcome() const;

 private:
  void work(const pb::JobInvitation& invitation, const std::stop_token& stop);
  std::optional<std::string> next(const std::stop_token& stop);
  void end();

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any changed_;
  State state_ = State::unused;
  std::deque<std::string> unsent_;
  std::size_t unsent_bytes_ = 0;
  std::optional<pb::JobOutcome> outcome_;
  std::jthread thread_;
};

}  // namespace shakedown
