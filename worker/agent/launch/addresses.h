// This host's addresses and names, and the way to other hosts. Addresses are canonical.
#pragma once

#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"
#include "proto/protocol.h"

namespace shakedown {

// Those that are up, IPv4 first. Loopback and IPv6's link-local addresses are left out.
std::vector<pb::Greeting::Interface> local_interfaces();

// The name of the interface that has this address; empty if none has.
std::string interface_with(const std::string& address);

// 127.0.0.1, or ::1 on a host that has only that.
std::string own_loopback();

bool is_local_address(const std::string& address);

// The address that this host's packets to `remote` come from; own_loopback() for any loopback
// address. It sends none. Throws std::runtime_error.
std::string own_address_towards(const std::string& remote);

// Whether a host accepts or refuses a connection within kReachTimeoutMs. It sends no data.
bool reach_test(const std::string& address, std::uint16_t port);

// The place of the first address that accepts a connection within that time. All are tried at once.
std::optional<std::size_t> first_that_accepts(const std::vector<std::string>& addresses,
                                              std::uint16_t port);

// A host's first few addresses of each family, IPv4 first. Throws std::runtime_error if it has
// none.
std::vector<std::string> resolve(const std::string& host);

// The one at which a rank has already reached rank 0; or loopback if all ranks share a host.
// Otherwise rank 0's address on the subnet that most ranks are on, passing over any that another
// host has too (a container bridge). It is IPv6 only where IPv4 would leave out a rank. Throws
// std::runtime_error.
std::string choose_coordinator_address(const std::vector<pb::Greeting>& greetings);

// A rank's address on the coordinator's network, or else its first of that family; empty if it has
// none.
std::string address_near(const pb::Greeting& rank, const std::string& coordinator);

// Its host name, its addresses, and their names in /etc/hosts. It asks no name server, which could
// hang.
std::vector<std::string> host_aliases();

// The same from given parts. Loopback is not among the `addresses`.
std::vector<std::string> gather_aliases(const std::string& name,
                                        const std::vector<std::string>& addresses,
                                        std::istream& etc_hosts);

}  // namespace shakedown
