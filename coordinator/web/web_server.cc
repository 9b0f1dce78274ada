#include "coordinator/web/web_server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <netinet/in.h>

#include <memory>
#include <utility>
#include <vector>

#include "base/file_descriptor.h"
#include "base/hosts/ip_address.h"
#include "base/hosts/socket_address.h"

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

// Like gRPC's, a wildcard of either family takes both, as far as the kernel has them.
SocketAddress address_to_bind(const Endpoint& endpoint) {
  if (!is_every_address(endpoint.address)) return {endpoint.address, endpoint.port};
  const SocketAddress both("::", endpoint.port);
  return both.open(SOCK_STREAM) ? both : SocketAddress("0.0.0.0", endpoint.port);
}

FileDescriptor listen_on(const Endpoint& endpoint) {
  const std::string what =
      "the web server cannot listen on " + join_host_and_port(endpoint.address, endpoint.port);
  const SocketAddress address = address_to_bind(endpoint);
  FileDescriptor door = address.open(SOCK_STREAM | SOCK_NONBLOCK);
  check_system(door.get(), what.c_str());
  const int on = 1;
  const int off = 0;
  setsockopt(door.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(door.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  check_system(bind(door.get(), address.get(), address.size()), what.c_str());
  check_system(listen(door.get(), SOMAXCONN), what.c_str());
  return door;
}

}  // namespace

WebServer::WebServer(const Endpoint& endpoint, Access access, RunQueries& queries)
    : access_(std::move(access)), routes_(endpoint, access_.token, queries) {
  const FileDescriptor door = listen_on(endpoint);
  port_ = SocketAddress::of(door).port();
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
