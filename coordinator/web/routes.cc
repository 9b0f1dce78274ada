#include <google/protobuf/struct.pb.h>

#include <limits>
#include <sstream>

#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/report/formats.h"
#include "coordinator/web/web_server.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

WebResponse json(const google::protobuf::Message& message, int status = 200) {
  return {status, "application/json", to_json(message, false) + "\n"};
}

WebResponse failure(int status, const std::string& message) {
  google::protobuf::Struct body;
  (*body.mutable_fields())["error"].set_string_value(to_utf8(message));
  return json(body, status);
}

// Another site's page can make its own name point here, but cannot make the browser send ours. Any
// port will do, since a tunnel changes it.
bool names_loopback(const std::string& header) {
  try {
    const auto [host, port] = split_host_and_port(header);
    return port.value_or("").find_first_not_of("0123456789") == std::string::npos &&
           (lower_case(host) == "localhost" || is_loopback_address(host));
  } catch (const InputError&) {
    return false;
  }
}

std::string argument(const WebRequest& request, const std::string& name) {
  const auto found = request.arguments.find(name);
  return found == request.arguments.end() ? "" : found->second;
}

std::uint32_t parse_number(const char* name, const std::string& text) {
  try {
    return parse_whole(text, 0, std::numeric_limits<std::uint32_t>::max());
  } catch (const InputError& error) {
    throw InputError(std::string(name) + ": " + error.what());
  }
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

WebResponse list_runs(RunQueries& queries, const WebRequest& request) {
  pb::ListQuery query;
  query.set_before(argument(request, "before"));
  if (const std::string limit = argument(request, "limit"); !limit.empty())
    query.set_limit(parse_number("limit", limit));
  return json(queries.list(query));
}

// `path` is what follows "/api/runs/".
WebResponse show_run(RunQueries& queries, std::string_view path, const WebRequest& request) {
  pb::RunQuery query;
  query.set_run_id(std::string(path.substr(0, path.find('/'))));
  path.remove_prefix(query.run_id().size());
  if (path.empty()) return json(queries.report(query));
  if (path == "/status") return json(queries.status(query));
  if (path == "/criteria") return {200, "application/json", criteria_json(queries.report(query))};
  if (path != "/records") throw NotFound("there is no such route");
  pb::RecordQuery records;
  records.set_run_id(query.run_id());
  std::istringstream replicas(argument(request, "replicas"));
  for (std::string one; std::getline(replicas, one, ',');)
    records.add_replicas(parse_number("replicas", one));
  return json(queries.records(records));
}

}  // namespace

HttpRoutes::HttpRoutes(const Endpoint& endpoint, std::string token, RunQueries& queries)
    : on_loopback_(is_loopback_address(endpoint.address)),
      token_(std::move(token)),
      queries_(queries),
      page_(make_live_page()) {
  require_a_token(endpoint, token_);
}

WebResponse HttpRoutes::answer(const WebRequest& request) const {
  if (on_loopback_ && !names_loopback(request.host))
    return failure(403,
                   "this server is on loopback, and answers only to localhost, 127.0.0.1 or [::1]");
  if (request.path != "/healthz" && !is_authorised(request.authorization, token_))
    return failure(401, "a wrong or missing token; in a browser it is the password, with any name");
  if (request.method != "GET" && request.method != "HEAD")
    return failure(405, "this server is read-only; submit and cancel use gRPC");
  try {
    return route(request);
  } catch (const NotFound& error) {
    return failure(404, error.what());
  } catch (const InputError& error) {
    return failure(400, error.what());
  } catch (const std::exception& error) {
    return failure(500, error.what());
  }
}

WebResponse HttpRoutes::route(const WebRequest& request) const {
  std::string_view path = request.path;
  if (path == "/") return {200, "text/html; charset=utf-8", page_};
  if (path == "/healthz" && queries_.has_lost_its_database())
    return failure(503, "the database's file is lost, so no run is accepted; the log says why");
  if (path == "/healthz") return {200, "text/plain", "ok\n"};
  if (path == "/metrics")
    return {200, "text/plain; version=0.0.4; charset=utf-8", queries_.metrics()};
  if (path == "/api/runs" || path == "/api/runs/") return list_runs(queries_, request);
  if (take_prefix(path, "/api/runs/")) return show_run(queries_, path, request);
  if (path == "/api/fleet" || take_prefix(path, "/api/fleet/")) {
    pb::FleetQuery query;
    if (request.path != "/api/fleet") query.set_name(to_utf8(path));
    return json(queries_.fleet(query));
  }
  if (path == "/api/devices") return json(queries_.history({}));
  if (!take_prefix(path, "/api/devices/")) throw NotFound("there is no such route");
  pb::HistoryQuery query;
  query.set_device(std::string(path));
  return json(queries_.history(query));
}

}  // namespace shakedown
