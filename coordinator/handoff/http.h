// HTTP calls through the program curl. To link libcurl would slow the start of every command.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

namespace shakedown {

// None of this appears on a command line.
struct HttpCall {
  std::string method;
  std::string url;
  std::vector<std::string> headers;
  std::string body;
  std::string ca_file;
  // The answer's body is dropped, and no error quotes curl, since either could repeat the URL.
  bool url_is_secret = false;
};

struct HttpAnswer {
  int status = 0;
  std::string body;

  bool succeeded() const { return status >= 200 && status < 300; }
};

// Follows no redirect. Throws std::runtime_error if there is no answer.
HttpAnswer call_http(const HttpCall& call, const std::stop_token& stop);

}  // namespace shakedown
