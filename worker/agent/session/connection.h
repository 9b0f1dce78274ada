#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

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

// "HOST:PORT", or "[ADDRESS]:PORT" for IPv6.
std::string target_of(const pb::Invitation& coordinator);

// One connection to a coordinator, for a worker or a command. It goes through no proxy.
class Connection {
 public:
  // It looks the name up, but does not connect yet. Throws std::runtime_error.
  explicit Connection(const pb::Invitation& coordinator);

  // Returns whether it has connected. Of a name's addresses it keeps the first that accepts, so no
  // other thread may use it before this has returned true.
  bool await(std::chrono::milliseconds most, const std::stop_token& stop = {}) const;

  void authorise(grpc::ClientContext& call) const;
  const std::shared_ptr<grpc::Channel>& channel() const { return channels_[chosen_.value_or(0)]; }
  // The coordinator's, in numbers.
  const std::string& address() const { return addresses_[chosen_.value_or(0)]; }

 private:
  std::vector<std::string> addresses_;
  std::uint16_t port_;
  std::string token_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;  // One for each address.
  mutable std::optional<std::size_t> chosen_;
};

}  // namespace shakedown
