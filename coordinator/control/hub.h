#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// 256 random bits, in hexadecimal.
std::string make_token();

// The gRPC server. It turns the workers' streams into one queue of events for one thread to read.
class Hub {
 public:
  struct Event {
    int stream = 0;
    std::optional<pb::WorkerEvent> message;  // Absent when the stream has ended.
  };

  // Listens on that IPv4 address (port 0 is any free one), and refuses streams without the token.
  // Throws std::runtime_error.
  Hub(const std::string& address, int port, const std::string& token);
  // Ends every stream, which tells the workers that the run is over.
  ~Hub();

  int port() const;

  // It never blocks. A command for a stream that has ended is dropped.
  void send(int stream, pb::WorkerCommand command);
  // Breaks a stream off, without waiting for the other end.
  void cancel(int stream);

  // All that has arrived; it waits up to `most` for the first.
  std::deque<Event> take(std::chrono::milliseconds most);

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace shakedown
