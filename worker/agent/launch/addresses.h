// This host's addresses and names.
#pragma once

#include <istream>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"
#include "proto/protocol.h"

namespace shakedown {

// An interface's address, as "10.0.0.1".
std::string dotted(std::uint32_t address);

// Those that are up, without loopback.
std::vector<pb::Greeting::Interface> local_interfaces();

// The one at which a rank has already reached rank 0; or loopback if all ranks share a host.
// Otherwise rank 0's address on the subnet that most ranks are on, passing over any that another
// host has too (a container bridge). Throws std::runtime_error.
std::string choose_coordinator_address(const std::vector<pb::Greeting>& greetings);

// The address that this host's packets to `remote` come from. It sends none.
std::string own_address_towards(const std::string& remote);

// A rank's address on the coordinator's network, or else its first; empty if it has none.
std::string address_near(const pb::Greeting& rank, const std::string& coordinator);

// Whether a host accepts or refuses a connection within kReachTimeoutMs. It sends no data.
bool reach_test(const std::string& host, std::uint16_t port);

// A host's first IPv4 address. Throws std::runtime_error.
std::string resolve(const std::string& host);

bool is_ipv4_address(const std::string& text);
bool is_local_address(const std::string& address);

// Its host name, its addresses, and their names in /etc/hosts. It asks no name server, which could
// hang.
std::vector<std::string> host_aliases();

// The same from given parts. Loopback is not among the `addresses`.
std::vector<std::string> gather_aliases(const std::string& name,
                                        const std::vector<std::string>& addresses,
                                        std::istream& etc_hosts);

}  // namespace shakedown
