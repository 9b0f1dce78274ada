#include <strings.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/hosts/ip_address.h"
#include "base/ranges.h"
#include "base/text.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/greeting.h"

namespace shakedown {
namespace {

// They are part of a worker's offer, whose size has a limit.
constexpr std::size_t kMostAliasBytes = 4096;
constexpr std::size_t kMostAddresses = 64;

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
    const bool own = contains(addresses, canonical_address(address).value_or(""));
    // A host made from another's image still has that one's name at 127.0.1.1. So only this host's
    // full name is taken from there.
    for (std::string alias; (own || is_loopback_address(address)) && words >> alias;) {
      if (own || strncasecmp(alias.c_str(), (name + ".").c_str(), name.size() + 1) == 0) add(alias);
    }
  }
  return aliases;
}

std::vector<std::string> host_aliases() {
  std::ifstream etc_hosts("/etc/hosts");
  std::vector<std::string> addresses =
      mapped(local_interfaces(), [](const pb::Greeting::Interface& one) { return one.address(); });
  addresses.resize(std::min(addresses.size(), kMostAddresses));
  return gather_aliases(host_name(), addresses, etc_hosts);
}

}  // namespace shakedown
