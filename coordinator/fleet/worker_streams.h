#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace grpc {
class CallbackServerContext;
template <class Request, class Response>
class ServerBidiReactor;
}  // namespace grpc

namespace shakedown {

// Turns the streams of a run's workers into one queue of events for one thread to read.
class WorkerStreams {
 public:
  using Reactor = grpc::ServerBidiReactor<pb::WorkerEvent, pb::WorkerCommand>;

  struct Event {
    int stream = 0;
    std::optional<pb::WorkerEvent> message;  // Absent when the stream has ended.
  };

  // `port` is that of its server.
  explicit WorkerStreams(int port);
  WorkerStreams(const WorkerStreams&) = delete;
  WorkerStreams& operator=(const WorkerStreams&) = delete;
  ~WorkerStreams() { close(); }

  int port() const { return port_; }

  // From now on each worker learns this name of the coordinator's host, to say whom it has lost.
  void introduce_as(const std::string& host);

  // For the server: takes over a new stream, or returns null once it is closed.
  Reactor* adopt(grpc::CallbackServerContext& context);
  // Ends every stream, which tells the workers that the run is over.
  void close();
  // Breaks every stream off, which tells them that it is not.
  void break_off();

  // It never blocks. A command for a stream that has ended is dropped.
  void send(int stream, pb::WorkerCommand command);
  // As `close` does, for one.
  void end(int stream);
  // Breaks a stream off, without waiting for the other end.
  void cancel(int stream);

  // All that has arrived; it waits up to `most` for the first.
  std::deque<Event> take(std::chrono::milliseconds most);

 private:
  struct Shared;
  class Session;

  int port_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace shakedown
