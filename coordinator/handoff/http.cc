#include "coordinator/handoff/http.h"

#include <fmt/format.h>

#include <stdexcept>

#include "coordinator/handoff/program.h"

namespace shakedown {
namespace {

constexpr std::size_t kStatusDigits = 3;

// A line of curl's configuration file.
std::string curl_option(const char* name, const std::string& value) {
  std::string quoted;
  for (const char letter : value) {
    if (letter == '\\' || letter == '"' || letter == '\n' || letter == '\r') quoted += '\\';
    quoted += letter == '\n' ? 'n' : letter == '\r' ? 'r' : letter;
  }
  return fmt::format("{} = \"{}\"\n", name, quoted);
}

std::string meaning_of_curl_code(int code) {
  switch (code) {
    case 3: return "the URL is malformed";
    case 5: return "the proxy's name does not resolve";
    case 6: return "the server's name does not resolve";
    case 7: return "cannot connect to the server";
    case 28: return "the server gave no answer in time";
    case 35: return "the TLS handshake failed";
    case 52:
    case 56: return "the server closed the connection";
    case 60: return "the server's certificate is not trusted";
    default: return fmt::format("curl exited with code {}", code);
  }
}

}  // namespace

HttpAnswer call_http(const HttpCall& call, const std::stop_token& stop) {
  std::string options = "silent\nshow-error\ngloboff\n" + curl_option("proto", "=http,https") +
                        curl_option("max-time", std::to_string(kHandoffCallTimeout.count() - 1)) +
                        curl_option("write-out", "%{http_code}") +
                        curl_option("user-agent", "shakedown") + curl_option("header", "Expect:") +
                        curl_option("request", call.method) + curl_option("url", call.url);
  for (const std::string& header : call.headers) options += curl_option("header", header);
  if (!call.body.empty()) options += curl_option("data-raw", call.body);
  if (!call.ca_file.empty()) options += curl_option("cacert", call.ca_file);
  if (call.url_is_secret) options += curl_option("output", "/dev/null");

  ProgramResult result = run_program({"curl", "--disable", "--config", "-"}, options, stop);
  if (result.code != 0 || result.out.size() < kStatusDigits) {
    throw std::runtime_error(call.url_is_secret ? meaning_of_curl_code(result.code)
                                                : result.complaint());
  }
  const std::size_t end = result.out.size() - kStatusDigits;
  const int status = std::stoi(result.out.substr(end));
  result.out.resize(end);
  return {status, std::move(result.out)};
}

}  // namespace shakedown
