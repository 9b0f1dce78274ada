#pragma once

#include <google/protobuf/message_lite.h>

#include <utility>

#include "proto/file_descriptor.h"

namespace shakedown {

// Whole messages over a socket pair between a worker and a replica.
// One thread may send while another receives.
class Channel {
 public:
  // The worker's end gives up on a replica that stalls in mid-message.
  struct Pair;
  static Pair open_pair();

  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Both return false once the other end is gone.
  bool send(const google::protobuf::MessageLite& message) const;
  bool receive(google::protobuf::MessageLite& message) const;

  // Whether a message, or the end, arrives within that time.
  bool readable(int within_ms = 0) const;

  int descriptor() const { return socket_.get(); }

 private:
  FileDescriptor socket_;
};

struct Channel::Pair {
  Channel worker;
  FileDescriptor replica;
};

}  // namespace shakedown
