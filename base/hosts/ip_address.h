// IPv4 and IPv6 addresses as text, alone and with a port. Nothing here asks a name server.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shakedown {

// The one way to write an address, or nothing if the text is none. "::ffff:10.0.0.1" is 10.0.0.1.
std::optional<std::string> canonical_address(std::string_view text);

// These take any spelling of an address, and are false for a name.
bool is_ipv6_address(std::string_view text);
bool is_loopback_address(std::string_view text);
bool is_every_address(std::string_view text);  // 0.0.0.0 or ::. Each stands for both families.
bool is_link_local(std::string_view text);     // 169.254.0.0/16 or fe80::/10.

// False if the two are of different families.
bool share_a_prefix(std::string_view one, std::string_view other, unsigned bits);

// "node1:7470", "10.0.0.1:7470" or "[fd00::1]:7470".
std::string join_host_and_port(std::string_view host, int port);

struct HostAndPort {
  std::string host;                 // An address is canonical. A name is as it was, and unchecked.
  std::optional<std::string> port;  // Unchecked.
};

// Reads those, and a host alone. Without brackets, all of an IPv6 address is the host. Throws
// InputError, also for a link-local IPv6 address, which no two hosts write alike.
HostAndPort split_host_and_port(std::string_view text);

}  // namespace shakedown
