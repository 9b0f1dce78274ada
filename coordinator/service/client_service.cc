#include <fmt/format.h>
#include <grpcpp/generic/async_generic_service.h>
#include <sys/utsname.h>

#include <map>

#include "base/hosts/host_names.h"
#include "base/hosts/ip_address.h"
#include "base/text.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/service/calls.h"
#include "coordinator/service/thread_pool.h"

namespace shakedown {
namespace {

using Code = grpc::StatusCode;
using Reactor = grpc::ServerGenericBidiReactor;

constexpr std::size_t kMostWaitingCalls = 128;
constexpr std::size_t kLongestError = 2000;  // It travels as metadata, which has a small limit.

struct Method {
  ThreadPool* threads = nullptr;
  // From and to serialised messages. The peer is as gRPC names it.
  std::function<std::string(std::string_view request, const std::string& peer)> answer;
};

// A peer is "ipv4:ADDRESS:PORT" or "ipv6:[ADDRESS]:PORT". Newer gRPCs escape the brackets.
std::string host_of_peer(const std::string& peer) {
  const std::size_t first = peer.find(':') + 1;
  std::string address = peer.substr(first, peer.rfind(':') - first);
  if (peer.starts_with("ipv6:")) {
    const std::size_t bracket = address.starts_with('[') ? 1 : 3;
    address = address.substr(bracket, address.size() - 2 * bracket);
  }
  utsname own{};
  return is_loopback_address(address) && uname(&own) == 0 ? to_utf8(own.nodename) : address;
}

// Each entry may be a list with ranges, as on the command line.
void spell_out_hosts(pb::RunSpec& spec, const std::string& client) {
  for (const auto& [field, entries] :
       {std::pair{"hosts", spec.mutable_hosts()}, {"expect_hosts", spec.mutable_expect_hosts()}}) {
    HostList hosts(client);
    try {
      for (const std::string& entry : *entries) hosts.add_list(entry);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", field, error.what()));
    }
    entries->Assign(hosts.names().begin(), hosts.names().end());
  }
}

template <class Query, class Answer>
Method make_method(ThreadPool& threads, RunQueries& queries,
                   Answer (RunQueries::*method)(const Query&)) {
  return {&threads,
          [&queries, method](std::string_view request, [[maybe_unused]] const std::string& peer) {
            Query query;
            if (!query.ParseFromArray(request.data(), static_cast<int>(request.size())))
              throw InputError(fmt::format("this is not a valid {}", Query::descriptor()->name()));
            if constexpr (std::is_same_v<Query, pb::RunSpec>)
              spell_out_hosts(query, host_of_peer(peer));
            return (queries.*method)(query).SerializeAsString();
          }};
}

grpc::Status failure(Code code, std::string_view why) {
  return {code, to_utf8(why.substr(0, kLongestError))};
}

// One request and its answer. No thread waits for the client to send the one or take the other.
class ClientCall : public Reactor {
 public:
  ClientCall(const grpc::CallbackServerContext& context, const Method& method)
      : context_(context), method_(method) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Finish(failure(Code::INVALID_ARGUMENT, "no request came"));
    if (request_.Length() > kMaxSpecBytes)
      return Finish(failure(Code::RESOURCE_EXHAUSTED,
                            "a request can have at most " + format_bytes(kMaxSpecBytes)));
    if (!method_.threads->post([this] { answer(); }))
      Finish(failure(Code::RESOURCE_EXHAUSTED,
                     fmt::format("{} calls are waiting already", kMostWaitingCalls)));
  }
  void OnDone() override { delete this; }

 private:
  void answer() {
    const grpc::Status status = context_.IsCancelled() ? grpc::Status::CANCELLED : work_it_out();
    status.ok() ? StartWriteAndFinish(&answer_, {}, status) : Finish(status);
  }

  grpc::Status work_it_out() {
    try {
      grpc::Slice request;
      if (grpc::Status status = request_.DumpToSingleSlice(&request); !status.ok()) return status;
      const grpc::Slice bytes(method_.answer(
          {reinterpret_cast<const char*>(request.begin()), request.size()}, context_.peer()));
      answer_ = grpc::ByteBuffer(&bytes, 1);
      return grpc::Status::OK;
    } catch (const NotFound& error) {
      return failure(Code::NOT_FOUND, error.what());
    } catch (const InputError& error) {
      return failure(Code::INVALID_ARGUMENT, error.what());
    } catch (const Overload& error) {
      return failure(Code::RESOURCE_EXHAUSTED, error.what());
    } catch (const std::exception& error) {
      return failure(Code::INTERNAL, error.what());
    }
  }

  const grpc::CallbackServerContext& context_;
  const Method& method_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer answer_;
};

class ClientService : public grpc::CallbackGenericService {
 public:
  ClientService(std::string token, RunQueries& queries) : token_(std::move(token)) {
    const auto add = [&](const std::string& name, ThreadPool& threads, auto method) {
      methods_["/shakedown.v1." + name] = make_method(threads, queries, method);
    };
    add("Runs/Submit", submissions_, &RunQueries::submit);
    add("Runs/Cancel", questions_, &RunQueries::cancel);
    add("Runs/List", questions_, &RunQueries::list);
    add("Runs/GetStatus", questions_, &RunQueries::status);
    add("Runs/GetReport", questions_, &RunQueries::report);
    add("Runs/GetRecords", questions_, &RunQueries::records);
    add("Runs/GetHistory", questions_, &RunQueries::history);
    add("Hosts/GetFleet", questions_, &RunQueries::fleet);
    add("Hosts/Mark", questions_, &RunQueries::mark);
  }

  Reactor* CreateReactor(grpc::GenericCallbackServerContext* call) override {
    if (!is_authorised(*call, token_)) return new Refusal<Reactor>(wrong_token());
    const auto method = methods_.find(call->method());
    if (method == methods_.end())
      return new Refusal<Reactor>({Code::UNIMPLEMENTED, "no such method"});
    return new ClientCall(*call, method->second);
  }

 private:
  std::string token_;
  std::map<std::string, Method> methods_;
  ThreadPool submissions_{1, kMostWaitingCalls};  // Apart, since a large sweep takes long to check.
  ThreadPool questions_{3, kMostWaitingCalls};
};

}  // namespace

std::unique_ptr<grpc::CallbackGenericService> make_client_service(std::string token,
                                                                  RunQueries& queries) {
  return std::make_unique<ClientService>(std::move(token), queries);
}

}  // namespace shakedown
