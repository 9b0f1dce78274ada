#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "proto/fleet.pb.h"
#include "proto/service.pb.h"
#include "worker/agent/session/connection.h"

namespace grpc {
class Status;
}

namespace shakedown {

// No answer came. It may be worth trying again.
class Unreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A command's calls to a coordinator, each with a deadline. They throw InputError for what is the
// user's to correct, Unreachable, or std::runtime_error.
class Client {
 public:
  explicit Client(pb::Invitation coordinator) : coordinator_(std::move(coordinator)) {}

  // A call is broken off, as Unreachable, once this holds. Another thread asks it.
  void give_up_when(std::function<bool()> condition) { give_up_ = std::move(condition); }

  pb::RunSummary submit(const pb::RunSpec& spec);
  pb::RunSummary cancel(const std::string& run, const std::string& reason);
  pb::RunList list(std::uint32_t limit);
  pb::RunStatus status(const std::string& run, bool brief);
  pb::Report report(const std::string& run);
  pb::Records records(const std::string& run);
  pb::History history(const std::string& device);
  pb::FleetStatus fleet(const std::string& name);
  pb::FleetStatus mark(const pb::FleetMark& mark);

 private:
  template <class Answer, class Stub, class Query>
  Answer call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Query&, Answer*),
              const Query& query, std::chrono::seconds timeout);
  void connect(const std::stop_token& stop);

  pb::Invitation coordinator_;
  std::optional<Connection> connection_;
  std::function<bool()> give_up_;
};

}  // namespace shakedown
