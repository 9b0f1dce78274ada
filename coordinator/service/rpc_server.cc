#include "coordinator/service/rpc_server.h"

#include <fmt/format.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/resource.h>

#include "coordinator/service/board.h"
#include "coordinator/service/calls.h"
#include "coordinator/service/desk.h"
#include "coordinator/service/errors.h"
#include "coordinator/service/reflection.h"
#include "proto/control.grpc.pb.h"
#include "proto/grpc_setup.h"
#include "proto/service.grpc.pb.h"
#include "proto/utf8.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Call = grpc::CallbackServerContext;
using Code = grpc::StatusCode;

constexpr std::size_t kMostWaitingCalls = 128;
constexpr int kMostCallsOfAConnection = 100;
constexpr int kHandshakePatienceMs = 10'000;
constexpr int kIdlePatienceMs = 60'000;
constexpr std::size_t kLongestError = 2000;  // It travels as metadata, which has a small limit.

class WorkerService : public pb::Coordinator::CallbackService {
 public:
  explicit WorkerService(std::string token) : token_(std::move(token)) {}

  std::shared_ptr<Hub> open(const std::string& run_id, int port) {
    auto hub = std::make_shared<Hub>(port);
    const std::lock_guard lock(mutex_);
    std::erase_if(hubs_, [](const auto& entry) { return entry.second.expired(); });
    hubs_[run_id] = hub;
    return hub;
  }

  Hub::Reactor* Work(Call* call) override {
    if (!is_authorised(*call, token_)) return new Refusal<Hub::Reactor>(wrong_token());
    std::unique_lock lock(mutex_);
    const auto entry = hubs_.find(metadata(*call, kRunKey));
    const std::shared_ptr<Hub> hub = entry == hubs_.end() ? nullptr : entry->second.lock();
    lock.unlock();
    Hub::Reactor* session = hub ? hub->adopt(*call) : nullptr;
    return session != nullptr ? session
                              : new Refusal<Hub::Reactor>(grpc::Status::OK);  // It is over.
  }

 private:
  std::string token_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Hub>> hubs_;
};

template <class Work>
grpc::Status status_of(Work work) {
  const auto failure = [](Code code, const std::exception& error) {
    return grpc::Status(code, to_utf8(std::string_view(error.what()).substr(0, kLongestError)));
  };
  try {
    work();
    return grpc::Status::OK;
  } catch (const NotFound& error) {
    return failure(Code::NOT_FOUND, error);
  } catch (const InputError& error) {
    return failure(Code::INVALID_ARGUMENT, error);
  } catch (const Overload& error) {
    return failure(Code::RESOURCE_EXHAUSTED, error);
  } catch (const std::exception& error) {
    return failure(Code::INTERNAL, error);
  }
}

class ClientService : public pb::Runs::CallbackService {
 public:
  using Reply = grpc::ServerUnaryReactor;

  ClientService(std::string token, Board& board) : token_(std::move(token)), board_(board) {}

  Reply* Submit(Call* call, const pb::RunSpec* spec, pb::RunSummary* answer) override {
    return serve(submissions_, call, &Board::submit, spec, answer);
  }
  Reply* Cancel(Call* call, const pb::RunQuery* query, pb::RunSummary* answer) override {
    return serve(questions_, call, &Board::cancel, query, answer);
  }
  Reply* List(Call* call, const pb::ListQuery* query, pb::RunList* answer) override {
    return serve(questions_, call, &Board::list, query, answer);
  }
  Reply* GetStatus(Call* call, const pb::RunQuery* query, pb::RunStatus* answer) override {
    return serve(questions_, call, &Board::status, query, answer);
  }
  Reply* GetReport(Call* call, const pb::RunQuery* query, pb::Report* answer) override {
    return serve(questions_, call, &Board::report, query, answer);
  }
  Reply* GetRecords(Call* call, const pb::RecordQuery* query, pb::Records* answer) override {
    return serve(questions_, call, &Board::records, query, answer);
  }
  Reply* GetHistory(Call* call, const pb::HistoryQuery* query, pb::History* answer) override {
    return serve(questions_, call, &Board::history, query, answer);
  }

 private:
  // No thread waits for a client to take its answer.
  template <class Query, class Answer>
  Reply* serve(Desk& desk, Call* call, Answer (Board::*method)(const Query&), const Query* query,
               Answer* answer) {
    Reply* reply = call->DefaultReactor();
    const auto job = [=, this] {
      reply->Finish(call->IsCancelled() ? grpc::Status::CANCELLED
                                        : status_of([&] { *answer = (board_.*method)(*query); }));
    };
    if (!is_authorised(*call, token_)) {
      reply->Finish(wrong_token());
    } else if (!desk.post(job)) {
      reply->Finish({Code::RESOURCE_EXHAUSTED,
                     fmt::format("{} calls are waiting already", kMostWaitingCalls)});
    }
    return reply;
  }

  std::string token_;
  Board& board_;
  Desk submissions_{1, kMostWaitingCalls};  // Apart, since a large sweep takes long to check.
  Desk questions_{3, kMostWaitingCalls};
};

// Each worker takes a descriptor, and the usual soft limit is 1,024.
void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65'536));
  setrlimit(RLIMIT_NOFILE, &files);
}

std::shared_ptr<grpc::ServerCredentials> credentials(const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

class RpcServer::Services {
 public:
  Services(const Endpoint& endpoint, const Access& access, const std::string& worker_token,
           Board& board)
      : workers(worker_token),
        clients_(access.token, board),
        reflection_(make_reflection(access.token)) {
    require_a_token(endpoint, access.token);
    require_a_token(endpoint, worker_token);
    allow_many_connections();
    set_up_grpc();
    const std::string target = fmt::format("{}:{}", endpoint.address, endpoint.port);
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
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakePatienceMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdlePatienceMs);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(&workers).RegisterService(&clients_).RegisterService(reflection_.get());
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0)
      throw std::runtime_error(
          fmt::format("the coordinator cannot listen on {}; is the port in use?", target));
    main_hub = workers.open("", port);
    for (const char* name : {pb::Runs::service_full_name(), pb::Coordinator::service_full_name()})
      server_->GetHealthCheckService()->SetServingStatus(name, true);
  }
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;

  ~Services() {
    main_hub->close();
    server_->Shutdown(std::chrono::system_clock::now() + 1s);
  }

  WorkerService workers;
  std::shared_ptr<Hub> main_hub;
  int port = 0;

 private:
  ClientService clients_;
  std::unique_ptr<grpc::Service> reflection_;
  std::unique_ptr<grpc::Server> server_;
};

RpcServer::RpcServer(const Endpoint& endpoint, const Access& access,
                     const std::string& worker_token, Board& board)
    : services_(std::make_unique<Services>(endpoint, access, worker_token, board)) {}

RpcServer::~RpcServer() = default;

int RpcServer::port() const { return services_->port; }

const std::shared_ptr<Hub>& RpcServer::main_hub() const { return services_->main_hub; }

std::shared_ptr<Hub> RpcServer::open_hub(const std::string& run_id) {
  return services_->workers.open(run_id, services_->port);
}

}  // namespace shakedown
