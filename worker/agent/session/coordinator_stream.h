#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "worker/agent/session/connection.h"

namespace shakedown {

// A worker's end of one stream to the coordinator.
class CoordinatorStream {
 public:
  // `run_id` is empty for the stream on which a worker stands by, and where rank 0 is the
  // coordinator. `stop` ends the stream; with `announces_leaving` the run first hears that the
  // worker leaves.
  CoordinatorStream(const Connection& connection, const std::string& run_id,
                    const std::stop_token& stop, bool announces_leaving = false);
  ~CoordinatorStream();

  // Any thread may call it. Once the stream is over, events are dropped.
  void post(pb::WorkerEvent event);

  // Waits for a command, or returns nothing when the stream is over.
  std::optional<pb::WorkerCommand> next();

  // After that. Throws WrongToken, or std::runtime_error unless the coordinator ended the stream.
  void finish();

 private:
  class Stream;
  std::unique_ptr<Stream> stream_;
};

}  // namespace shakedown
