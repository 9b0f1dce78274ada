#include "cli/launch/rendezvous.h"

#include <algorithm>

#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/queries/access.h"

namespace shakedown {
namespace {

constexpr std::size_t kIdLength = 16;

}  // namespace

RendezvousPlace parse_rendezvous(const std::string& text, const std::string& launch_id,
                                 const std::string& token, const Arguments& arguments) {
  RendezvousPlace rendezvous{.text = to_utf8(printable(text))};
  const std::size_t colon = text.find(':');
  if (text.find("://") != std::string::npos)
    throw InputError("needs a directory or HOST:PORT, not " + quote(text));
  if (colon == std::string::npos || text.find('/') != std::string::npos) {
    rendezvous.directory = std::filesystem::path(text) /
                           ("shakedown-ranks" + (launch_id.empty() ? "" : "-" + launch_id));
    if (launch_id.empty()) rendezvous.marks = LaunchMarks(arguments);
    return rendezvous;
  }
  const auto [host, port] = split_host_and_port(text);
  if (!port) throw InputError("needs a port, as in [fd00::1]:7472, not " + quote(text));
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  if (host.empty() || !(is_ipv6_address(host) || std::ranges::all_of(host, is_allowed)))
    throw InputError(
        "needs an IPv4 address or a name before :PORT, or an IPv6 address in brackets, not " +
        quote(text));
  rendezvous.server.set_address(host);
  rendezvous.server.set_port(parse_whole(*port, 1, 65535));
  rendezvous.server.set_token(token);
  if (host != "localhost") require_a_token({host}, token);
  return rendezvous;
}

std::string make_process_id() { return make_token().substr(0, kIdLength); }

bool is_process_id(const std::string& text) {
  return text.size() == kIdLength &&
         text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace shakedown
