#include "coordinator/service/rpc_server.h"

#include <fmt/format.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/resource.h>

#include <map>
#include <mutex>

#include "base/hosts/ip_address.h"
#include "coordinator/service/calls.h"
#include "proto/control.grpc.pb.h"
#include "proto/grpc_setup.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Call = grpc::CallbackServerContext;

constexpr int kMostCallsOfAConnection = 100;
constexpr int kHandshakeTimeoutMs = 10'000;
constexpr int kIdleTimeoutMs = 60'000;

class WorkerService : public pb::Coordinator::CallbackService {
 public:
  explicit WorkerService(std::string token) : token_(std::move(token)) {}

  std::shared_ptr<WorkerStreams> open(const std::string& run_id, int port) {
    auto streams = std::make_shared<WorkerStreams>(port);
    const std::lock_guard lock(mutex_);
    std::erase_if(runs_, [](const auto& entry) { return entry.second.expired(); });
    runs_[run_id] = streams;
    return streams;
  }

  WorkerStreams::Reactor* Work(Call* call) override {
    if (!is_authorised(*call, token_)) return new Refusal<WorkerStreams::Reactor>(wrong_token());
    std::unique_lock lock(mutex_);
    const auto entry = runs_.find(metadata(*call, kRunKey));
    const std::shared_ptr<WorkerStreams> streams =
        entry == runs_.end() ? nullptr : entry->second.lock();
    lock.unlock();
    WorkerStreams::Reactor* session = streams ? streams->adopt(*call) : nullptr;
    return session != nullptr
               ? session
               : new Refusal<WorkerStreams::Reactor>(grpc::Status::OK);  // It is over.
  }

 private:
  std::string token_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<WorkerStreams>> runs_;
};

std::shared_ptr<grpc::ServerCredentials> credentials(const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65'536));
  setrlimit(RLIMIT_NOFILE, &files);
}

class RpcServer::Services {
 public:
  Services(const Endpoint& endpoint, const Access& access, const std::string& worker_token,
           RunQueries& queries)
      : workers(worker_token),
        clients_(make_client_service(access.token, queries)),
        reflection_(make_reflection(access.token)) {
    require_a_token(endpoint, access.token);
    require_a_token(endpoint, worker_token);
    allow_many_connections();
    set_up_grpc();
    const std::string target = join_host_and_port(endpoint.address, endpoint.port);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(target, credentials(access.tls), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOfAConnection);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleTimeoutMs);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(&workers).RegisterService(reflection_.get());
    builder.RegisterCallbackGenericService(clients_.get());
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0)
      throw std::runtime_error(
          fmt::format("the coordinator cannot listen on {}; is the port in use?", target));
    main_hub = workers.open("", port);
    for (const char* name :
         {"shakedown.v1.Runs", "shakedown.v1.Hosts", pb::Coordinator::service_full_name()})
      server_->GetHealthCheckService()->SetServingStatus(name, true);
  }
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;

  ~Services() {
    main_hub->close();
    server_->Shutdown(std::chrono::system_clock::now() + 1s);
  }

  WorkerService workers;
  std::shared_ptr<WorkerStreams> main_hub;
  int port = 0;

 private:
  std::unique_ptr<grpc::CallbackGenericService> clients_;
  std::unique_ptr<grpc::Service> reflection_;
  std::unique_ptr<grpc::Server> server_;
};

RpcServer::RpcServer(const Endpoint& endpoint, const Access& access,
                     const std::string& worker_token, RunQueries& queries)
    : services_(std::make_unique<Services>(endpoint, access, worker_token, queries)) {}

RpcServer::~RpcServer() = default;

int RpcServer::port() const { return services_->port; }

const std::shared_ptr<WorkerStreams>& RpcServer::main_hub() const { return services_->main_hub; }

std::shared_ptr<WorkerStreams> RpcServer::open_streams(const std::string& run_id) {
  return services_->workers.open(run_id, services_->port);
}

}  // namespace shakedown
