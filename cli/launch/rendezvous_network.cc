// A rendezvous at rank 0's name, which need not exist yet.
#include <fmt/format.h>
#include <grpcpp/channel.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <map>
#include <mutex>
#include <set>

#include "base/clock.h"
#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "cli/launch/rendezvous.h"
#include "coordinator/service/calls.h"
#include "coordinator/service/rpc_server.h"
#include "proto/control.grpc.pb.h"
#include "proto/grpc_setup.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/launch.h"
#include "worker/agent/session/connection.h"

namespace shakedown {
namespace {

constexpr int kLargestGreeting = 64 << 10;
constexpr std::size_t kMostVisitors = std::size_t{2} * kMostRanks;
constexpr auto kConnectTimeout = 1s;
constexpr auto kCallTimeout = 5s;

// A name may not resolve yet, or only elsewhere.
std::string listening_address(const std::string& host) {
  if (host == "localhost") return own_loopback();
  return is_local_address(host) ? host : kEveryAddress;
}

class NetworkServer : public RendezvousServer, pb::RendezvousService::CallbackService {
 public:
  explicit NetworkServer(const pb::Invitation& place) : token_(place.token()) {
    const std::string address = listening_address(place.address());
    require_a_token({address}, token_);
    allow_many_connections();
    set_up_grpc();
    const std::string target = join_host_and_port(address, static_cast<int>(place.port()));
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(target, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetMaxReceiveMessageSize(kLargestGreeting);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0)
      throw InputError(
          fmt::format("--rendezvous: cannot listen on {}; is the port in use?", target));
  }
  NetworkServer(const NetworkServer&) = delete;
  NetworkServer& operator=(const NetworkServer&) = delete;
  ~NetworkServer() override { server_->Shutdown(std::chrono::system_clock::now() + 200ms); }

  std::vector<pb::Greeting> take() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(fresh_, {});
  }

  void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) override {
    const std::lock_guard lock(mutex_);
    *replies_[greeting.id()].mutable_invitation() = invitation;
    unfetched_.insert(greeting.id());
  }

  std::set<std::string> unfetched() override {
    const std::lock_guard lock(mutex_);
    return unfetched_;
  }

 private:
  grpc::ServerUnaryReactor* Greet(grpc::CallbackServerContext* call, const pb::Greeting* greeting,
                                  pb::GreetingReply* reply) override {
    grpc::ServerUnaryReactor* reactor = call->DefaultReactor();
    reactor->Finish(is_authorised(*call, token_) ? hear(*greeting, *reply) : wrong_token());
    return reactor;
  }

  grpc::Status hear(const pb::Greeting& greeting, pb::GreetingReply& reply) {
    if (!is_process_id(greeting.id())) return {grpc::INVALID_ARGUMENT, "a greeting needs an id"};
    const std::lock_guard lock(mutex_);
    if (!replies_.contains(greeting.id())) {
      if (replies_.size() >= kMostVisitors) return {grpc::RESOURCE_EXHAUSTED, "too many ranks"};
      fresh_.push_back(greeting);
    }
    reply = replies_[greeting.id()];
    unfetched_.erase(greeting.id());
    return grpc::Status::OK;
  }

  const std::string token_;
  std::mutex mutex_;  // Guards the next three. The keys are the processes' ids.
  std::vector<pb::Greeting> fresh_;
  std::map<std::string, pb::GreetingReply> replies_;
  std::set<std::string> unfetched_;
  std::unique_ptr<grpc::Server> server_;
};

class NetworkClient : public RendezvousClient {
 public:
  explicit NetworkClient(pb::Invitation place) : place_(std::move(place)) {}

  // After a failure the name is looked up again, since it may have led to an earlier pod.
  pb::GreetingReply ask(const pb::Greeting& greeting) override {
    const Connection connection = connection_ ? *connection_ : Connection(place_);
    connection_.reset();
    if (!connection.await(kConnectTimeout))
      throw std::runtime_error("nothing answers at " + connection.address());
    grpc::ClientContext call;
    connection.authorise(call);
    call.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
    pb::Greeting request = greeting;
    request.set_reached_at(connection.address());
    pb::GreetingReply reply;
    const grpc::Status status =
        pb::RendezvousService::NewStub(connection.channel())->Greet(&call, request, &reply);
    if (status.error_code() == grpc::UNAUTHENTICATED)
      throw InputError(
          "--rendezvous: rank 0 has another token; give every rank the same SHAKEDOWN_TOKEN");
    if (status.error_code() == grpc::UNIMPLEMENTED)
      throw InputError(
          fmt::format("--rendezvous: what listens at {} is not a rank 0", target_of(place_)));
    if (!status.ok()) throw std::runtime_error(status.error_message());
    connection_ = connection;
    return reply;
  }

 private:
  const pb::Invitation place_;
  std::optional<Connection> connection_;
};

}  // namespace

std::unique_ptr<RendezvousServer> make_network_server(const pb::Invitation& server) {
  return std::make_unique<NetworkServer>(server);
}

std::unique_ptr<RendezvousClient> make_network_client(const pb::Invitation& server) {
  return std::make_unique<NetworkClient>(server);
}

}  // namespace shakedown
