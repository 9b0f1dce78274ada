#include "base/hosts/ip_address.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <array>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr unsigned kBitsBeforeIpv4 = 96;

// An IPv4 address is mapped into IPv6.
std::optional<in6_addr> parse_address(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string whole =
      (text.find(':') == std::string_view::npos ? "::ffff:" : "") + std::string(text);
  in6_addr bytes{};
  if (inet_pton(AF_INET6, whole.c_str(), &bytes) != 1) return std::nullopt;
  const bool lacks_dots = whole.size() > text.size() && !IN6_IS_ADDR_V4MAPPED(&bytes);
  return lacks_dots ? std::nullopt : std::optional(bytes);
}

}  // namespace

std::optional<std::string> canonical_address(std::string_view text) {
  const std::optional<in6_addr> bytes = parse_address(text);
  if (!bytes) return std::nullopt;
  std::array<char, INET6_ADDRSTRLEN> written{};
  return IN6_IS_ADDR_V4MAPPED(&*bytes)
             ? inet_ntop(AF_INET, &bytes->s6_addr[12], written.data(), written.size())
             : inet_ntop(AF_INET6, &*bytes, written.data(), written.size());
}

bool is_ipv6_address(std::string_view text) {
  const std::optional<in6_addr> bytes = parse_address(text);
  return bytes && !IN6_IS_ADDR_V4MAPPED(&*bytes);
}

bool is_loopback_address(std::string_view text) {
  return share_a_prefix(text, "127.0.0.0", 8) || canonical_address(text) == "::1";
}

bool is_every_address(std::string_view text) {
  const std::optional<std::string> address = canonical_address(text);
  return address == "0.0.0.0" || address == "::";
}

bool is_link_local(std::string_view text) {
  return share_a_prefix(text, "169.254.0.0", 16) || share_a_prefix(text, "fe80::", 10);
}

bool share_a_prefix(std::string_view one, std::string_view other, unsigned bits) {
  const std::optional<in6_addr> left = parse_address(one);
  const std::optional<in6_addr> right = parse_address(other);
  if (!left || !right || IN6_IS_ADDR_V4MAPPED(&*left) != IN6_IS_ADDR_V4MAPPED(&*right))
    return false;
  const unsigned first = IN6_IS_ADDR_V4MAPPED(&*left) ? kBitsBeforeIpv4 : 0;
  for (unsigned bit = first; bit < 128 && bit - first < bits; ++bit) {
    if (((left->s6_addr[bit / 8] ^ right->s6_addr[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

std::string join_host_and_port(std::string_view host, int port) {
  return host.find(':') == std::string_view::npos ? fmt::format("{}:{}", host, port)
                                                  : fmt::format("[{}]:{}", host, port);
}

HostAndPort split_host_and_port(std::string_view text) {
  const auto malformed = [&] {
    return InputError("needs HOST:PORT, with an IPv6 address as in [fd00::1]:7470, not " +
                      quote(text));
  };
  const bool bracketed = text.starts_with('[');
  const bool bare = !bracketed && text.find(':') != text.rfind(':');
  std::string_view host = bare ? text : text.substr(0, text.find(bracketed ? ']' : ':'));
  std::string_view rest = text.substr(host.size());
  if (bracketed) {
    if (rest != "]" && !rest.starts_with("]:")) throw malformed();
    host.remove_prefix(1);
    rest.remove_prefix(1);
  }
  if (share_a_prefix(host.substr(0, host.find('%')), "fe80::", 10))
    throw InputError(quote(host) + " is link-local; give a global or unique local address");
  const std::optional<std::string> address = canonical_address(host);
  if (!address && (bracketed || bare)) throw malformed();
  return {address.value_or(std::string(host)),
          rest.empty() ? std::nullopt : std::optional(std::string(rest.substr(1)))};
}

}  // namespace shakedown
