#include "worker/agent/launch/addresses.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <memory>

#include "base/file_descriptor.h"
#include "base/ranges.h"

namespace shakedown {
namespace {

using Interface = pb::Greeting::Interface;

std::uint32_t number_of(const void* address) {
  return ntohl(static_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

sockaddr_in socket_address(const std::string& address, std::uint16_t port) {
  sockaddr_in made{};
  made.sin_family = AF_INET;
  made.sin_port = htons(port);
  inet_pton(AF_INET, address.c_str(), &made.sin_addr);
  return made;
}

std::string dotted_address(const Interface& interface) { return dotted(interface.address()); }

// How many ranks are on its subnet, or -1 if the address does not belong to rank 0's host alone.
int reach(const Interface& candidate, const std::vector<pb::Greeting>& greetings) {
  int ranks = 0;
  for (const pb::Greeting& rank : greetings) {
    bool near = false;
    for (const Interface& other : rank.interfaces()) {
      if (other.address() == candidate.address() && rank.host() != greetings[0].host()) return -1;
      near = near || ((other.address() ^ candidate.address()) & candidate.netmask()) == 0;
    }
    ranks += near ? 1 : 0;
  }
  return ranks;
}

}  // namespace

std::string dotted(std::uint32_t address) {
  return fmt::format("{}.{}.{}.{}", address >> 24, address >> 16 & 255, address >> 8 & 255,
                     address & 255);
}

std::vector<Interface> local_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const bool usable = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (!usable || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    interfaces.emplace_back().set_address(number_of(entry->ifa_addr));
    interfaces.back().set_netmask(number_of(entry->ifa_netmask));
  }
  return interfaces;
}

std::string choose_coordinator_address(const std::vector<pb::Greeting>& greetings) {
  const pb::Greeting& first = greetings.front();
  for (const pb::Greeting& rank : greetings) {
    if (contains(first.interfaces(), rank.reached_at(), dotted_address)) return rank.reached_at();
  }
  if (std::ranges::all_of(greetings, [&](const pb::Greeting& rank) {
        return rank.absent() || rank.host() == first.host();
      }))
    return kLoopback;
  const Interface* best = nullptr;
  int best_reach = 0;
  for (const Interface& candidate : first.interfaces()) {
    if (const int ranks = reach(candidate, greetings); ranks > best_reach) {
      best = &candidate;
      best_reach = ranks;
    }
  }
  if (best == nullptr)
    throw std::runtime_error(first.host() +
                             " has no IPv4 address of its own for the other hosts to reach");
  return dotted(best->address());
}

std::string own_address_towards(const std::string& remote) {
  sockaddr_in address = socket_address(remote, 1);
  socklen_t size = sizeof address;
  const FileDescriptor probe(check_system(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  check_system(connect(probe.get(), reinterpret_cast<sockaddr*>(&address), size),
               "finding a route to the coordinator");
  check_system(getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size),
               "getsockname");
  return dotted(number_of(&address));
}

std::string address_near(const pb::Greeting& rank, const std::string& coordinator) {
  if (is_loopback(coordinator) || rank.interfaces().empty()) return {};
  const sockaddr_in target = socket_address(coordinator, 0);
  const auto near = std::ranges::find_if(rank.interfaces(), [&](const Interface& own) {
    return ((own.address() ^ number_of(&target)) & own.netmask()) == 0;
  });
  return dotted((near == rank.interfaces().end() ? rank.interfaces(0) : *near).address());
}

bool reach_test(const std::string& host, std::uint16_t port) {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_in address = socket_address(host, port);
  int error = connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
                  ? 0
                  : errno;
  pollfd waiting{probe.get(), POLLOUT, 0};
  socklen_t size = sizeof error;
  if (error == EINPROGRESS && poll(&waiting, 1, kReachTimeoutMs) > 0)
    getsockopt(probe.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error == 0 || error == ECONNREFUSED;
}

std::string resolve(const std::string& host) {
  if (host == "localhost") return kLoopback;
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &first))
    throw std::runtime_error(fmt::format("no IPv4 address for {}: {}", host, gai_strerror(error)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  return dotted(number_of(first->ai_addr));
}

bool is_ipv4_address(const std::string& text) {
  in_addr address{};
  return inet_pton(AF_INET, text.c_str(), &address) == 1;
}

bool is_local_address(const std::string& address) {
  return is_loopback(address) || contains(local_interfaces(), address, dotted_address);
}

}  // namespace shakedown
