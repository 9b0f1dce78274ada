// The flags that say where a coordinator listens and how it is reached. Everything here throws
// InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "coordinator/queries/access.h"
#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

inline constexpr int kDefaultPort = 7470;
inline constexpr int kDefaultWebPort = 7471;

Flag token_flag();
std::vector<Flag> tls_flags();     // --tls-cert and --tls-key.
std::vector<Flag> client_flags();  // --coordinator, --token-file and --tls-ca.

// An address of this host, or all. `port` is for one that has none.
std::optional<Endpoint> read_endpoint(const Arguments& arguments, const std::string& flag,
                                      int port);

// Empty if there is none.
std::string read_token(const Arguments& arguments);
Access read_access(const Arguments& arguments);

// By default that of `shakedown serve` without flags.
pb::Invitation read_coordinator(const Arguments& arguments);

// What to type to reach them.
std::string target_of(const Endpoint& endpoint);
std::string url_of(const Endpoint& endpoint, const Access& access);

}  // namespace shakedown
