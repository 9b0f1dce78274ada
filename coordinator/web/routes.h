// What the web server answers, apart from how it talks HTTP.
#pragma once

#include <map>
#include <string>

#include "coordinator/queries/access.h"

namespace shakedown {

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

class Routes {
 public:
  Routes(const Endpoint& endpoint, std::string token, RunQueries& queries);

  // Any thread may call it.
  WebResponse answer(const WebRequest& request) const;

 private:
  WebResponse route(const WebRequest& request) const;

  bool on_loopback_;
  std::string token_;
  RunQueries& queries_;
  std::string page_;
};

}  // namespace shakedown
