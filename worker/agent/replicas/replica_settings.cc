#include <fmt/format.h>

#include <cstdlib>
#include <fstream>

#include "base/hosts/ip_address.h"
#include "proto/nccl.h"
#include "proto/protocol.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/replicas/child.h"

namespace shakedown {
namespace {

// The environment, and under it NCCL's own files, which a default of ours would otherwise hide.
Environment as_nccl_sees(Environment environment) {
  const std::string own = environment.contains("NCCL_CONF_FILE")
                              ? environment["NCCL_CONF_FILE"]
                              : environment["HOME"] + "/.nccl.conf";
  for (const std::string& path : {own, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (const std::size_t equals = line.find('='); equals != std::string::npos)
        environment.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  return environment;
}

// So that the time of a send to another host is that of the two replicas' own adapters.
void time_links_alone(const pb::DeviceInfo& device, bool shares_adapter, Environment& environment) {
  Environment given = as_nccl_sees(environment);
  // NCCL would send through the adapter of the neighbour that is on the receiver's rail. Where the
  // rails are not joined, that is the only fast way.
  if (!given.contains("NCCL_P2P_PXN_LEVEL") && given["NCCL_CROSS_NIC"] != "0")
    environment["NCCL_P2P_PXN_LEVEL"] = "0";
  // In a large group NCCL leaves a pair one channel, and it reckons with 14 GB/s for each. Adapters
  // carry 400 Gb/s, and 800 from Blackwell on.
  const bool blackwell = std::strtol(device.architecture().c_str(), nullptr, 10) >= 10;
  if (!shares_adapter && !given.contains("NCCL_NCHANNELS_PER_NET_PEER"))
    environment["NCCL_NCHANNELS_PER_NET_PEER"] = blackwell ? "8" : "4";
}

// NCCL takes a host's first IPv4 address, even that of a bridge, and else any interface with a
// link-local address. Neither need lead to the hosts of a run over IPv6.
void keep_to_ipv6(const std::string& address, Environment& environment) {
  Environment given = as_nccl_sees(environment);
  const std::string interface = interface_with(address);
  if (interface.empty() || given.contains("NCCL_SOCKET_IFNAME") ||
      given["NCCL_SOCKET_FAMILY"] == "AF_INET")
    return;
  environment["NCCL_SOCKET_IFNAME"] = "=" + interface;
  environment["NCCL_SOCKET_FAMILY"] = "AF_INET6";
}

}  // namespace

Environment environment_for(const pb::Start& start, const pb::DeviceInfo& device,
                            const std::string& address, Environment environment) {
  for (const auto& [name, value] : nccl_variables(start.nccl())) {
    if (!is_nccl_value(value)) throw std::runtime_error("refusing the value of " + name);
    environment[name] = value;
  }
  if (start.transport_off() != pb::Start::NONE)
    environment[fmt::format("NCCL_{}_DISABLE", pb::Start::Transport_Name(start.transport_off()))] =
        "1";
  environment.emplace("NCCL_DEBUG", "WARN");
  environment.emplace("NCCL_RAS_ENABLE", "0");  // It listens on one fixed port for the whole host.
  // With its last communicator NCCL 2.28 and 2.29 unload a network plug-in, such as EFA's, and
  // forget its name. A replica's next trial would take another network than its fresh peers do.
  environment.emplace("NCCL_NET_PLUGIN_REF_COUNT", "1");
  if (address == kLoopback) environment.emplace("NCCL_SOCKET_IFNAME", "lo");
  if (is_ipv6_address(address) && !is_loopback_address(address)) keep_to_ipv6(address, environment);
  // NCCL refuses two ranks with one PCI address unless it takes them for ranks on two hosts. Nor
  // can a MIG slice open the memory of another device.
  const bool shares = start.shares_gpu() || device.limits().is_slice();
  if (shares) environment["NCCL_HOSTID"] = fmt::format("shakedown-{}", start.replica());
  time_links_alone(device, shares, environment);
  return environment;
}

}  // namespace shakedown
