#include "coordinator/control/hub.h"

#include <fmt/format.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "proto/control.grpc.pb.h"
#include "proto/file_descriptor.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Reactor = grpc::ServerBidiReactor<pb::WorkerEvent, pb::WorkerCommand>;

// Takes the same time wherever the first difference is.
bool equal_secrets(std::string_view given, std::string_view secret) {
  unsigned difference = given.size() == secret.size() ? 0 : 1;
  for (std::size_t i = 0; i < secret.size(); ++i) {
    difference |= static_cast<unsigned char>(secret[i] ^ (i < given.size() ? given[i] : 0));
  }
  return difference == 0;
}

class Refusal : public Reactor {
 public:
  explicit Refusal(const grpc::Status& status) { Finish(status); }
  void OnDone() override { delete this; }
};

class Session;

// What gRPC's threads share with the run's.
struct Shared {
  std::mutex mutex;  // Guards the rest, and every session.
  std::condition_variable arrived;
  std::deque<Hub::Event> events;
  std::map<int, Session*> sessions;
  int streams = 0;
  bool closed = false;
};

// One worker's stream. It deletes itself when gRPC is done with it. The caller holds the mutex,
// except of the On... methods.
class Session : public Reactor {
 public:
  Session(Shared& shared, grpc::CallbackServerContext& context)
      : shared_(shared), context_(context), stream_(shared.streams++) {
    shared_.sessions[stream_] = this;
    StartRead(&incoming_);
  }

  void send(pb::WorkerCommand command) {
    if (ending_) return;
    outgoing_.push_back(std::move(command));
    if (outgoing_.size() == 1) StartWrite(&outgoing_.front());
  }

  // After the commands that are still queued.
  void end() {
    if (!std::exchange(ending_, true) && outgoing_.empty()) Finish(grpc::Status::OK);
  }

  void cancel() { context_.TryCancel(); }

  void OnReadDone(bool ok) override {
    const std::lock_guard lock(shared_.mutex);
    shared_.events.push_back({stream_, ok ? std::optional(std::move(incoming_)) : std::nullopt});
    shared_.arrived.notify_one();
    if (!ok) return end();
    if (!ending_) StartRead(&incoming_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(shared_.mutex);
    outgoing_.pop_front();
    if (!ok) outgoing_.clear();
    if (!outgoing_.empty()) return StartWrite(&outgoing_.front());
    if (ending_) Finish(grpc::Status::OK);
  }

  void OnDone() override {
    {
      const std::lock_guard lock(shared_.mutex);
      shared_.sessions.erase(stream_);
    }
    delete this;
  }

 private:
  Shared& shared_;
  grpc::CallbackServerContext& context_;
  int stream_;
  pb::WorkerEvent incoming_;
  std::deque<pb::WorkerCommand> outgoing_;  // The first is being written.
  bool ending_ = false;
};

}  // namespace

class Hub::Server : public pb::Coordinator::CallbackService {
 public:
  Server(const std::string& endpoint, const std::string& token) : secret_(kTokenPrefix + token) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(endpoint, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0)
      throw std::runtime_error("the coordinator cannot listen on " + endpoint);
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() override {
    {
      const std::lock_guard lock(shared.mutex);
      shared.closed = true;
      for (const auto& [stream, session] : shared.sessions) session->end();
    }
    server_->Shutdown(std::chrono::system_clock::now() + 1s);
  }

  Reactor* Work(grpc::CallbackServerContext* context) override {
    const auto given = context->client_metadata().find(kTokenKey);
    if (given == context->client_metadata().end() ||
        !equal_secrets({given->second.data(), given->second.size()}, secret_)) {
      return new Refusal({grpc::StatusCode::UNAUTHENTICATED, "a wrong or missing token"});
    }
    const std::lock_guard lock(shared.mutex);
    if (shared.closed) return new Refusal(grpc::Status::OK);
    return new Session(shared, *context);
  }

  Shared shared;
  int port = 0;

 private:
  std::string secret_;
  std::unique_ptr<grpc::Server> server_;
};

std::string make_token() {
  std::array<unsigned char, 32> bytes{};
  check_system(getentropy(bytes.data(), bytes.size()), "getentropy");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

Hub::Hub(const std::string& address, int port, const std::string& token)
    : server_(std::make_unique<Server>(fmt::format("{}:{}", address, port), token)) {}

Hub::~Hub() = default;

int Hub::port() const { return server_->port; }

void Hub::send(int stream, pb::WorkerCommand command) {
  Shared& shared = server_->shared;
  const std::lock_guard lock(shared.mutex);
  if (const auto found = shared.sessions.find(stream); found != shared.sessions.end()) {
    found->second->send(std::move(command));
  }
}

void Hub::cancel(int stream) {
  Shared& shared = server_->shared;
  const std::lock_guard lock(shared.mutex);
  if (const auto found = shared.sessions.find(stream); found != shared.sessions.end())
    found->second->cancel();
}

std::deque<Hub::Event> Hub::take(std::chrono::milliseconds most) {
  Shared& shared = server_->shared;
  std::unique_lock lock(shared.mutex);
  shared.arrived.wait_for(lock, most, [&] { return !shared.events.empty(); });
  return std::exchange(shared.events, {});
}

}  // namespace shakedown
