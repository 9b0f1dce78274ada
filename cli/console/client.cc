#include "cli/console/client.h"

#include <fmt/format.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <thread>

#include "base/errors.h"
#include "base/text.h"
#include "base/waiting.h"
#include "proto/fleet.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/service.grpc.pb.h"

namespace shakedown {
namespace {

using Runs = pb::Runs::Stub;

constexpr auto kConnectTimeout = 2s;  // For a coordinator that is just starting.
constexpr auto kShortCallTimeout = 10s;
constexpr auto kLongCallTimeout = 60s;

pb::RunQuery query_for(const std::string& run) {
  pb::RunQuery query;
  query.set_run_id(to_utf8(run));
  return query;
}

void watch(const std::stop_token& done, const std::function<bool()>& condition,
           const std::stop_source& stop) {
  while (sleep_unless_stopped(done, 50ms)) {
    if (condition()) stop.request_stop();
  }
}

}  // namespace

void Client::connect(const std::stop_token& stop) {
  if (connection_) return;
  try {
    connection_.emplace(coordinator_);
  } catch (const std::runtime_error& error) {
    throw Unreachable("cannot reach the coordinator: " + printable(error.what()));
  }
  connection_->await(kConnectTimeout, stop);  // If it fails, the call says why.
}

template <class Answer, class Stub, class Query>
Answer Client::call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Query&, Answer*),
                    const Query& query, std::chrono::seconds timeout) {
  const std::stop_source stop;
  const std::jthread watcher = give_up_ ? std::jthread(watch, give_up_, stop) : std::jthread();
  connect(stop.get_token());
  grpc::ClientContext context;
  connection_->authorise(context);
  context.set_deadline(std::chrono::system_clock::now() +
                       (connection_->await({}) ? timeout : kConnectTimeout));
  const std::stop_callback cancel(stop.get_token(), [&] { context.TryCancel(); });
  Answer answer;
  const grpc::Status status = (Stub(connection_->channel()).*method)(&context, query, &answer);
  const std::string why = printable(status.error_message());
  switch (status.error_code()) {
    case grpc::StatusCode::OK: return answer;
    case grpc::StatusCode::UNAUTHENTICATED: throw InputError(WrongToken().what());
    case grpc::StatusCode::INVALID_ARGUMENT:
    case grpc::StatusCode::NOT_FOUND: throw InputError(why);
    case grpc::StatusCode::UNAVAILABLE:
    case grpc::StatusCode::DEADLINE_EXCEEDED:
    case grpc::StatusCode::CANCELLED:
      connection_.reset();
      throw Unreachable(fmt::format(
          "cannot reach the coordinator at {}: {}. Is `shakedown serve` running there, {}?",
          target_of(coordinator_), why,
          coordinator_.tls_ca().empty() ? "and without TLS"
                                        : "with a certificate for that name from --tls-ca"));
    default: throw std::runtime_error("the coordinator refuses: " + why);
  }
}

pb::RunSummary Client::submit(const pb::RunSpec& spec) {
  if (spec.ByteSizeLong() > kMaxSpecBytes)
    throw InputError("a spec, with its files, can have at most " + format_bytes(kMaxSpecBytes));
  return call(&Runs::Submit, spec, kLongCallTimeout);
}

pb::RunSummary Client::cancel(const std::string& run, const std::string& reason) {
  pb::RunQuery query = query_for(run);
  query.set_reason(reason);
  return call(&Runs::Cancel, query, kShortCallTimeout);
}

pb::RunList Client::list(std::uint32_t limit) {
  pb::ListQuery query;
  query.set_limit(limit);
  return call(&Runs::List, query, kShortCallTimeout);
}

pb::RunStatus Client::status(const std::string& run, bool brief) {
  pb::RunQuery query = query_for(run);
  query.set_brief(brief);
  return call(&Runs::GetStatus, query, kShortCallTimeout);
}

pb::Report Client::report(const std::string& run) {
  return call(&Runs::GetReport, query_for(run), kLongCallTimeout);
}

pb::Records Client::records(const std::string& run) {
  pb::RecordQuery query;
  query.set_run_id(to_utf8(run));
  return call(&Runs::GetRecords, query, kLongCallTimeout);
}

pb::History Client::history(const std::string& device) {
  pb::HistoryQuery query;
  query.set_device(to_utf8(device));
  return call(&Runs::GetHistory, query, kShortCallTimeout);
}

pb::FleetStatus Client::fleet(const std::string& name) {
  pb::FleetQuery query;
  query.set_name(to_utf8(name));
  return call(&pb::Hosts::Stub::GetFleet, query, kShortCallTimeout);
}

pb::FleetStatus Client::mark(const pb::FleetMark& mark) {
  return call(&pb::Hosts::Stub::Mark, mark, kShortCallTimeout);
}

}  // namespace shakedown
