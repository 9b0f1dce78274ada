#pragma once

#include "coordinator/web/routes.h"

struct MHD_Daemon;

namespace shakedown {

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
  Routes routes_;
  int port_ = 0;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace shakedown
