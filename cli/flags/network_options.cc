#include "cli/flags/network_options.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/environment.h"
#include "base/hosts/ip_address.h"
#include "base/scalars.h"
#include "base/text.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/greeting.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

constexpr std::size_t kLongestToken = 2048;

// "HOST:PORT", "HOST", ":PORT", or "PORT" on loopback. A name is as it was typed.
Endpoint split(const std::string& text, int port) {
  if (non_empty(text).find('/') != std::string::npos)
    throw InputError("needs an address or a name, and :PORT, not " + quote(text));
  const auto parse_port = [](std::string_view digits) {
    return static_cast<int>(parse_whole(digits, 0, 65535));
  };
  if (text.find_first_not_of("0123456789") == std::string::npos)
    return {kLoopback, parse_port(text)};
  const HostAndPort given = split_host_and_port(text);
  return {given.host, given.port ? parse_port(*given.port) : port};
}

std::string without_domain(const std::string& name) {
  return lower_case(name.substr(0, name.find('.')));
}

bool names_this_host(const std::string& name) {
  return name == "localhost" || name == "localhost6" || name == "ip6-localhost" ||
         without_domain(name) == without_domain(host_name());
}

// The first of a name's addresses that this host has, or else the first.
std::string own_address_of(const std::string& name) {
  if (name == "localhost") return own_loopback();
  try {
    const std::vector<std::string> addresses = resolve(name);
    const auto own = std::ranges::find_if(addresses, is_local_address);
    return own == addresses.end() ? addresses.front() : *own;
  } catch (const std::runtime_error& error) {
    throw InputError(printable(error.what()));
  }
}

Endpoint parse_endpoint(const std::string& text, int port) {
  Endpoint endpoint = split(text, port);
  std::string& address = endpoint.address;
  if (address.empty()) address = kEveryAddress;
  if (!canonical_address(address)) {
    if (!names_this_host(address))
      throw InputError("needs an IPv4 address, an IPv6 address or the name of this host, not " +
                       quote(text));
    address = own_address_of(address);
  }
  if (!is_every_address(address) && !is_local_address(address))
    throw InputError(
        fmt::format("{} is not an address of {}{}", address, host_name(),
                    is_ipv6_address(text) ? "; with a port, write [ADDRESS]:PORT" : ""));
  return endpoint;
}

// No message may quote it.
std::string parse_token(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = trim(text);
  if (text.empty() || text.size() > kLongestToken ||
      !std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    throw InputError(fmt::format("a token is one line of 1 to {} ASCII characters", kLongestToken));
  return std::string(text);
}

std::string read_pem(const std::string& path) { return read_file(non_empty(path)); }

}  // namespace

Flag token_flag() {
  return {"token-file", "FILE", "Read the access token from this file; or set SHAKEDOWN_TOKEN"};
}

std::vector<Flag> tls_flags() {
  return {{"tls-cert", "FILE",
           "Serve gRPC and the web page over TLS, with this certificate chain (PEM)"},
          {"tls-key", "FILE", "The private key for --tls-cert (PEM)"}};
}

std::vector<Flag> client_flags() {
  return {{"coordinator", "HOST:PORT",
           fmt::format("Where `shakedown serve` listens ({}:{})", kLoopback, kDefaultPort)},
          token_flag(),
          {"tls-ca", "FILE", "Use TLS, and trust these certificates (PEM)"}};
}

std::optional<Endpoint> read_endpoint(const Arguments& arguments, const std::string& flag,
                                      int port) {
  return arguments.one(flag, [&](const std::string& text) { return parse_endpoint(text, port); });
}

std::string read_token(const Arguments& arguments) {
  const auto from_file = arguments.one("token-file", [](const std::string& path) {
    return parse_token(read_file(non_empty(path)));
  });
  const std::string text = variable("SHAKEDOWN_TOKEN");
  if (from_file || text.empty()) return from_file.value_or("");
  return with_place("SHAKEDOWN_TOKEN", [&] { return parse_token(text); });
}

Access read_access(const Arguments& arguments) {
  Access access{read_token(arguments)};
  const auto certificate = arguments.one("tls-cert", read_pem);
  const auto key = arguments.one("tls-key", read_pem);
  if (certificate.has_value() != key.has_value())
    throw InputError("give --tls-cert and --tls-key, or neither");
  if (certificate) check_tls(access.tls.emplace(Tls{*certificate, *key}));
  return access;
}

pb::Invitation read_coordinator(const Arguments& arguments) {
  const auto given = arguments.one("coordinator", [](const std::string& text) {
    Endpoint endpoint = split(text, kDefaultPort);
    if (endpoint.port == 0 || endpoint.address != printable(endpoint.address))
      throw InputError("needs HOST:PORT, not " + quote(text));
    if (endpoint.address.empty() || is_every_address(endpoint.address))
      endpoint.address = own_loopback();
    return endpoint;
  });
  pb::Invitation coordinator;
  coordinator.set_address(given ? given->address : kLoopback);
  coordinator.set_port(given ? given->port : kDefaultPort);
  coordinator.set_token(read_token(arguments));
  const auto trusted = arguments.one("tls-ca", [](const std::string& path) {
    std::string pem = read_pem(path);
    if (!is_certificate(pem)) throw InputError(printable(path) + " has no certificate in PEM");
    return pem;
  });
  coordinator.set_tls_ca(trusted.value_or(""));
  return coordinator;
}

std::string target_of(const Endpoint& endpoint) {
  return join_host_and_port(is_every_address(endpoint.address) ? host_name() : endpoint.address,
                            endpoint.port);
}

std::string url_of(const Endpoint& endpoint, const Access& access) {
  return fmt::format("http{}://{}/", access.tls ? "s" : "", target_of(endpoint));
}

}  // namespace shakedown
