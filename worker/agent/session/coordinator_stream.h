#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "proto/control.grpc.pb.h"
#include "worker/agent/session/connection.h"
#include "worker/agent/session/event_batcher.h"

namespace shakedown {

// A worker's end of one stream to the coordinator.
class CoordinatorStream {
 public:
  // `run_id` is empty for the stream on which a worker stands by, and where rank 0 is the
  // coordinator. `stop` ends the stream; with `announces_leaving` the run first hears that the
  // worker leaves.
  CoordinatorStream(const Connection& connection, const std::string& run_id, std::stop_token stop,
                    bool announces_leaving = false);
  CoordinatorStream(const CoordinatorStream&) = delete;
  CoordinatorStream& operator=(const CoordinatorStream&) = delete;
  ~CoordinatorStream();

  // Any thread may call it. Once the stream is over, events are dropped.
  void post(pb::WorkerEvent event);

  // Waits for a command, or returns nothing when the stream is over.
  std::optional<pb::WorkerCommand> next();

  // After that. Throws WrongToken, or std::runtime_error unless the coordinator ended the stream.
  void finish();

 private:
  void write_if_due();
  void keep_time();
  void stop_writing();

  std::unique_ptr<pb::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<pb::WorkerEvent, pb::WorkerCommand>> stream_;
  bool announces_leaving_;
  std::stop_token stop_;
  std::optional<std::stop_callback<std::function<void()>>> cancel_;
  pb::Commands batch_;  // The reader's, with how many of them it has passed on.
  int taken_ = 0;
  std::mutex writing_;  // Keeps messages in order. It is taken before the next.
  std::mutex mutex_;    // Guards the next two; a slow write must not hold up the reader.
  EventBatcher batcher_;
  bool over_ = false;
  std::condition_variable_any changed_;
  std::thread timer_;
};

}  // namespace shakedown
