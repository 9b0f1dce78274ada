#include "worker/agent/session/connection.h"

#include <fmt/format.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "base/clock.h"
#include "proto/grpc_setup.h"
#include "proto/protocol.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {
namespace {

constexpr int kFirstRetryMs = 100;
constexpr int kLongestRetryMs = 500;
constexpr int kMaxAnswerBytes = 512 << 20;

}  // namespace

std::string target_of(const pb::Invitation& coordinator) {
  return fmt::format("{}:{}", coordinator.address(), coordinator.port());
}

Connection::Connection(const pb::Invitation& coordinator)
    : address_(resolve(coordinator.address())), token_(coordinator.token()) {
  set_up_grpc();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kFirstRetryMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestRetryMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetMaxReceiveMessageSize(kMaxAnswerBytes);
  auto credentials = grpc::InsecureChannelCredentials();
  if (!coordinator.tls_ca().empty()) {
    credentials = grpc::SslCredentials({.pem_root_certs = coordinator.tls_ca()});
    arguments.SetSslTargetNameOverride(coordinator.tls_name().empty() ? coordinator.address()
                                                                      : coordinator.tls_name());
  }
  channel_ = grpc::CreateCustomChannel(fmt::format("ipv4:{}:{}", address_, coordinator.port()),
                                       credentials, arguments);
}

bool Connection::await(Milliseconds most, const std::stop_token& stop) const {
  const auto deadline = Clock::now() + most;
  while (!channel_->WaitForConnected(std::chrono::system_clock::now() + 100ms)) {
    if (stop.stop_requested() || Clock::now() > deadline) return false;
  }
  return true;
}

void Connection::authorise(grpc::ClientContext& call) const {
  if (!token_.empty()) call.AddMetadata(kTokenKey, kTokenPrefix + token_);
}

}  // namespace shakedown
