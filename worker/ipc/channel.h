// Whole messages over a socket pair between a worker and a replica.
#pragma once

#include <google/protobuf/message_lite.h>

#include <mutex>
#include <string>
#include <utility>

#include "base/file_descriptor.h"

namespace shakedown {

// The replica's end, which blocks.
class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Both return false once the other end is gone.
  bool send(const google::protobuf::MessageLite& message) const;
  bool receive(google::protobuf::MessageLite& message) const;

  // Whether a message, or the end, arrives within that time.
  bool readable(int within_ms = 0) const;

 private:
  FileDescriptor socket_;
};

// The worker's end. It never blocks, so a replica that freezes in mid-message holds nothing up.
class WorkerChannel {
 public:
  WorkerChannel();

  // The other end; once only.
  FileDescriptor take_replica_end() { return std::move(replica_end_); }

  // Any thread may call these. What the socket has no room for is sent by a later call of either.
  void send(const google::protobuf::MessageLite& message);
  bool flush();  // Returns whether all has been sent.
  void close_for_sending() const;

  // One thread calls these. Returns false if no whole message has come.
  bool receive(google::protobuf::MessageLite& message);
  bool ended() const { return ended_; }

  int descriptor() const { return socket_.get(); }

 private:
  FileDescriptor socket_;
  FileDescriptor replica_end_;
  std::mutex mutex_;
  std::string outgoing_;  // Guarded by mutex_.
  std::string incoming_;
  bool ended_ = false;
};

}  // namespace shakedown
