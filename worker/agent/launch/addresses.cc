#include "worker/agent/launch/addresses.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/clock.h"
#include "base/hosts/ip_address.h"
#include "base/hosts/socket_address.h"
#include "base/ranges.h"

namespace shakedown {
namespace {

constexpr const char* kIpv6Loopback = "::1";
constexpr std::ptrdiff_t kMostAddressesOfAFamily = 4;  // Of a name.
constexpr std::size_t kMostInterfaces = 1024;          // A greeting's size has a limit.

struct OwnAddress {
  std::string interface;
  bool on_loopback = false;
  std::string address;
  unsigned prefix_length = 0;
};

unsigned count_ones(const sockaddr& netmask) {
  const void* whole = &netmask;
  if (netmask.sa_family == AF_INET)
    return std::popcount(static_cast<const sockaddr_in*>(whole)->sin_addr.s_addr);
  unsigned ones = 0;
  for (const std::uint8_t byte : static_cast<const sockaddr_in6*>(whole)->sin6_addr.s6_addr)
    ones += std::popcount(byte);
  return ones;
}

// Of the interfaces that are up.
std::vector<OwnAddress> list_own_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<OwnAddress> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if ((entry->ifa_flags & IFF_UP) == 0 || (family != AF_INET && family != AF_INET6)) continue;
    all.push_back({entry->ifa_name, (entry->ifa_flags & IFF_LOOPBACK) != 0,
                   SocketAddress(*entry->ifa_addr).address(), count_ones(*entry->ifa_netmask)});
  }
  return all;
}

// A link-local IPv6 address needs a zone, which differs from host to host.
bool needs_a_zone(const std::string& address) {
  return is_ipv6_address(address) && is_link_local(address);
}

// An IPv6 address is listed even while it is tentative, or after a duplicate was detected.
bool can_bind(const std::string& address) {
  const SocketAddress own(address, 0);
  return bind(own.open(SOCK_DGRAM).get(), own.get(), own.size()) == 0;
}

// A connection that is begun at once, and carries no data.
class Knock {
 public:
  Knock(const std::string& address, std::uint16_t port) {
    const SocketAddress remote(address, port);
    socket_ = remote.open(SOCK_STREAM | SOCK_NONBLOCK);
    if (!socket_ || connect(socket_.get(), remote.get(), remote.size()) != 0) error_ = errno;
  }

  // 0, or an errno.
  int await_answer() {
    const auto left = std::chrono::ceil<Milliseconds>(end_ - Clock::now()).count();
    pollfd waiting{socket_.get(), POLLOUT, 0};
    socklen_t size = sizeof error_;
    if (error_ == EINPROGRESS && poll(&waiting, 1, std::max(0, static_cast<int>(left))) > 0)
      getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error_, &size);
    return error_;
  }

 private:
  Clock::time_point end_ = Clock::now() + Milliseconds(kReachTimeoutMs);
  FileDescriptor socket_;
  int error_ = 0;
};

}  // namespace

std::vector<pb::Greeting::Interface> local_interfaces() {
  std::vector<OwnAddress> usable = filtered(list_own_addresses(), [](const OwnAddress& own) {
    return !own.on_loopback && !needs_a_zone(own.address) &&
           (!is_ipv6_address(own.address) || can_bind(own.address));
  });
  std::ranges::stable_sort(usable, {},
                           [](const OwnAddress& own) { return is_ipv6_address(own.address); });
  usable.resize(std::min(usable.size(), kMostInterfaces));
  return mapped(usable, [](const OwnAddress& own) {
    pb::Greeting::Interface interface;
    interface.set_address(own.address);
    interface.set_prefix_length(own.prefix_length);
    return interface;
  });
}

std::string interface_with(const std::string& address) {
  const std::vector<OwnAddress> all = list_own_addresses();
  const auto found = std::ranges::find(all, address, &OwnAddress::address);
  return found == all.end() ? "" : found->interface;
}

std::string own_loopback() {
  return !can_bind(kLoopback) && can_bind(kIpv6Loopback) ? kIpv6Loopback : kLoopback;
}

bool is_local_address(const std::string& address) {
  return is_loopback_address(address) || !interface_with(address).empty();
}

std::string own_address_towards(const std::string& remote) {
  // NCCL passes over ::1, and replicas of different families cannot meet.
  if (is_loopback_address(remote)) return own_loopback();
  const SocketAddress target(remote, 1);
  const FileDescriptor probe = target.open(SOCK_DGRAM);
  const std::string what = "finding a route to " + remote;
  check_system(probe ? connect(probe.get(), target.get(), target.size()) : -1, what.c_str());
  return SocketAddress::of(probe).address();
}

bool reach_test(const std::string& address, std::uint16_t port) {
  if (!canonical_address(address)) return false;
  const int error = Knock(address, port).await_answer();
  return error == 0 || error == ECONNREFUSED;
}

std::optional<std::size_t> first_that_accepts(const std::vector<std::string>& addresses,
                                              std::uint16_t port) {
  std::vector<Knock> knocks =
      mapped(addresses, [&](const std::string& address) { return Knock(address, port); });
  for (std::size_t at = 0; at < knocks.size(); ++at) {
    if (knocks[at].await_answer() == 0) return at;
  }
  return std::nullopt;
}

std::vector<std::string> resolve(const std::string& host) {
  if (host == "localhost") return {kLoopback, kIpv6Loopback};
  const addrinfo wanted{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &first))
    throw std::runtime_error(fmt::format("no address for {}: {}", host, gai_strerror(error)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const std::string address = SocketAddress(*entry->ai_addr).address();
    if (!needs_a_zone(address) && !contains(addresses, address) &&
        std::ranges::count(addresses, is_ipv6_address(address), is_ipv6_address) <
            kMostAddressesOfAFamily)
      addresses.push_back(address);
  }
  if (addresses.empty()) throw std::runtime_error(host + " has only link-local addresses");
  std::ranges::stable_sort(addresses, {}, is_ipv6_address);
  return addresses;
}

}  // namespace shakedown
