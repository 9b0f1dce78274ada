// The HTTP server, and what it answers.
#pragma once

#include <map>
#include <string>

#include "coordinator/queries/access.h"

struct MHD_Daemon;

namespace shakedown {

// What the web server answers, apart from how it talks HTTP.
class RunQueries;

struct WebRequest {
  std::string method;
  std::string path;  // Decoded, as are the arguments.
  std::map<std::string, std::string> arguments;
  std::string host;  // These two are headers.
  std::string authorization;
};

struct WebResponse {
  int status = 200;
  std::string type;
  std::string body;
};

class HttpRoutes {
 public:
  HttpRoutes(const Endpoint& endpoint, std::string token, RunQueries& queries);

  // Any thread may call it.
  WebResponse answer(const WebRequest& request) const;

 private:
  WebResponse route(const WebRequest& request) const;

  bool on_loopback_;
  std::string token_;
  RunQueries& queries_;
  std::string page_;
};

// Serves the routes on threads of its own, none of which ever waits for a client.
class WebServer {
 public:
  // Throws InputError if a token is lacking, or std::system_error if it cannot listen.
  WebServer(const Endpoint& endpoint, Access access, RunQueries& queries);
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;
  ~WebServer();

  int port() const { return port_; }

 private:
  Access access_;
  HttpRoutes routes_;
  int port_ = 0;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace shakedown
