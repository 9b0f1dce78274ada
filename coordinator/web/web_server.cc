#include "coordinator/web/web_server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <microhttpd.h>

#include <memory>
#include <utility>
#include <vector>

#include "base/file_descriptor.h"

namespace shakedown {
namespace {

constexpr int kThreads = 2;
constexpr int kMostConnections = 1024;
constexpr int kIdleSeconds = 15;
constexpr int kMaxRequestBytes = 32 << 10;

std::string header(MHD_Connection* connection, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value == nullptr ? "" : value;
}

WebRequest read_request(MHD_Connection* connection, const char* method, const char* path) {
  WebRequest request{
      method, path, {}, header(connection, "Host"), header(connection, "Authorization")};
  MHD_get_connection_values(
      connection, MHD_GET_ARGUMENT_KIND,
      [](void* into, MHD_ValueKind /*kind*/, const char* name, const char* value) {
        static_cast<WebRequest*>(into)->arguments[name] = value == nullptr ? "" : value;
        return MHD_YES;
      },
      &request);
  return request;
}

MHD_Result send(MHD_Connection* connection, WebResponse answer) {
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                      MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  const auto add = [&](const char* name, const char* value) {
    MHD_add_response_header(response.get(), name, value);
  };
  add("Content-Type", answer.type.c_str());
  add("Cache-Control", "no-store");
  add("X-Content-Type-Options", "nosniff");
  add("Content-Security-Policy", "frame-ancestors 'none'");
  if (answer.status == MHD_HTTP_UNAUTHORIZED) add("WWW-Authenticate", "Basic realm=\"Shakedown\"");
  if (answer.status == MHD_HTTP_METHOD_NOT_ALLOWED) add("Allow", "GET, HEAD");
  return MHD_queue_response(connection, answer.status, response.get());
}

// The library calls this when it has the headers, and again at the request's end. No route takes a
// body, so a request that has one is answered at once, and its connection closed.
MHD_Result handle(void* routes, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, std::size_t* /*body_size*/,
                  void** state) {
  try {
    const bool has_body = !header(connection, "Content-Length").empty() ||
                          !header(connection, "Transfer-Encoding").empty();
    if (std::exchange(*state, routes) == nullptr && !has_body) return MHD_YES;
    return send(connection, static_cast<const HttpRoutes*>(routes)->answer(
                                read_request(connection, method, path)));
  } catch (const std::exception&) {
    return MHD_NO;  // Out of memory; this closes the connection.
  }
}

// Sets the port, if that was 0.
FileDescriptor listen_on(Endpoint& endpoint) {
  const std::string what =
      fmt::format("the web server cannot listen on {}:{}", endpoint.address, endpoint.port);
  FileDescriptor door(
      check_system(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), what.c_str()));
  const int on = 1;
  setsockopt(door.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
  if (inet_pton(AF_INET, endpoint.address.c_str(), &address.sin_addr) != 1)
    throw std::logic_error(what);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  check_system(bind(door.get(), generic, size), what.c_str());
  check_system(listen(door.get(), SOMAXCONN), what.c_str());
  check_system(getsockname(door.get(), generic, &size), what.c_str());
  endpoint.port = ntohs(address.sin_port);
  return door;
}

}  // namespace

WebServer::WebServer(const Endpoint& endpoint, Access access, RunQueries& queries)
    : access_(std::move(access)), routes_(endpoint, access_.token, queries) {
  Endpoint bound = endpoint;
  const FileDescriptor door = listen_on(bound);
  port_ = bound.port;
  std::vector<MHD_OptionItem> options = {
      {MHD_OPTION_LISTEN_SOCKET, check_system(fcntl(door.get(), F_DUPFD_CLOEXEC, 0), "fcntl"),
       nullptr},
      {MHD_OPTION_THREAD_POOL_SIZE, kThreads, nullptr},
      {MHD_OPTION_CONNECTION_LIMIT, kMostConnections, nullptr},
      {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, nullptr},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxRequestBytes, nullptr}};
  unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC;
  if (access_.tls) {
    static std::string versions = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";
    flags |= MHD_USE_TLS;
    options.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, access_.tls->certificate.data()});
    options.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, access_.tls->key.data()});
    options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, versions.data()});
  }
  options.push_back({MHD_OPTION_END, 0, nullptr});
  daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, handle, &routes_, MHD_OPTION_ARRAY,
                             options.data(), MHD_OPTION_END);
  if (daemon_ == nullptr)
    throw std::runtime_error(access_.tls ? "the web server cannot use --tls-cert and --tls-key"
                                         : "the web server cannot start");
}

WebServer::~WebServer() { MHD_stop_daemon(daemon_); }

}  // namespace shakedown
