#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace shakedown {

// The coordinator has refused the token, so it is no use to try again.
class WrongToken : public std::runtime_error {
 public:
  WrongToken()
      : std::runtime_error(
            "the coordinator refuses a wrong or missing token; set SHAKEDOWN_TOKEN, or give "
            "--token-file") {}
};

// "HOST:PORT".
std::string target_of(const pb::Invitation& coordinator);

// One connection to a coordinator, for a worker or a command. It goes through no proxy.
class Connection {
 public:
  // It looks the name up, but does not connect yet. Throws std::runtime_error.
  explicit Connection(const pb::Invitation& coordinator);

  // Returns whether it has connected.
  bool await(std::chrono::milliseconds most, const std::stop_token& stop = {}) const;

  void authorise(grpc::ClientContext& call) const;
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  const std::string& address() const { return address_; }  // The coordinator's, in numbers.

 private:
  std::string address_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace shakedown
