#include "worker/agent/session/connection.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <thread>

#include "base/clock.h"
#include "base/hosts/ip_address.h"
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
  return join_host_and_port(coordinator.address(), static_cast<int>(coordinator.port()));
}

Connection::Connection(const pb::Invitation& coordinator)
    : addresses_(resolve(coordinator.address())),
      port_(coordinator.port()),
      token_(coordinator.token()) {
  if (addresses_.size() == 1) chosen_ = 0;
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
  for (const std::string& address : addresses_) {
    const std::string scheme = is_ipv6_address(address) ? "ipv6:" : "ipv4:";
    channels_.push_back(grpc::CreateCustomChannel(scheme + join_host_and_port(address, port_),
                                                  credentials, arguments));
  }
}

bool Connection::await(Milliseconds most, const std::stop_token& stop) const {
  const auto deadline = Clock::now() + most;
  const auto is_over = [&] { return stop.stop_requested() || Clock::now() > deadline; };
  // gRPC could try the addresses itself, but would not say which one it has taken.
  while (!chosen_) {
    chosen_ = first_that_accepts(addresses_, port_);
    if (chosen_) break;
    if (is_over()) return false;
    std::this_thread::sleep_for(Milliseconds(kFirstRetryMs));
  }
  while (!channel()->WaitForConnected(std::chrono::system_clock::now() + 100ms)) {
    if (is_over()) return false;
  }
  return true;
}

void Connection::authorise(grpc::ClientContext& call) const {
  if (!token_.empty()) call.AddMetadata(kTokenKey, kTokenPrefix + token_);
}

}  // namespace shakedown
