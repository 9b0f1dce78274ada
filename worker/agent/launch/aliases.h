// What else a user may call this host.
#pragma once

#include <istream>
#include <string>
#include <vector>

namespace shakedown {

// Its host name, its addresses, and their names in /etc/hosts. It asks no name server, which could
// hang.
std::vector<std::string> host_aliases();

// The same from given parts. Loopback is not among the `addresses`.
std::vector<std::string> gather_aliases(const std::string& name,
                                        const std::vector<std::string>& addresses,
                                        std::istream& etc_hosts);

}  // namespace shakedown
