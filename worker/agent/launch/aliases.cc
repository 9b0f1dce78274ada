#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <sstream>

#include "base/ranges.h"
#include "base/text.h"
#include "proto/protocol.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/greeting.h"

namespace shakedown {
namespace {

// They are part of a worker's offer, whose size has a limit.
constexpr std::size_t kMostAliasBytes = 4096;
constexpr std::size_t kMostAddresses = 64;

std::vector<std::string> own_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if ((entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP || entry->ifa_addr == nullptr)
      continue;
    const socklen_t size =
        entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> text{};
    // It fails for what is no IP address. Each container adds a link-local one.
    if (getnameinfo(entry->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        !std::string_view(text.data()).starts_with("fe80:") && addresses.size() < kMostAddresses)
      addresses.emplace_back(text.data());
  }
  return addresses;
}

}  // namespace

std::vector<std::string> gather_aliases(const std::string& name,
                                        const std::vector<std::string>& addresses,
                                        std::istream& etc_hosts) {
  std::vector<std::string> aliases;
  std::size_t bytes = 0;
  const auto add = [&](const std::string& alias) {
    if (bytes + alias.size() > kMostAliasBytes || contains(aliases, alias)) return;
    bytes += aliases.emplace_back(to_utf8(alias)).size();
  };
  add(name);
  for (const std::string& address : addresses) add(address);
  for (std::string line; std::getline(etc_hosts, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    std::string address;
    words >> address;
    const bool own = std::ranges::any_of(addresses, [&](const std::string& one) {
      return strcasecmp(one.c_str(), address.c_str()) == 0;
    });
    // A host made from another's image still has that one's name at 127.0.1.1. So only this host's
    // full name is taken from there.
    for (std::string alias; (own || is_loopback(address)) && words >> alias;) {
      if (own || strncasecmp(alias.c_str(), (name + ".").c_str(), name.size() + 1) == 0) add(alias);
    }
  }
  return aliases;
}

std::vector<std::string> host_aliases() {
  std::ifstream etc_hosts("/etc/hosts");
  return gather_aliases(host_name(), own_addresses(), etc_hosts);
}

}  // namespace shakedown
