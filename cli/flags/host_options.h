// The flags that name hosts.
#pragma once

#include <string>
#include <vector>

#include "cli/flags/command_line.h"

namespace shakedown {

// Whether such a flag's value is a hostfile's path, and not a list.
bool is_hostfile(const std::string& value);

// The hosts of a hostfile or of a list; none without the flag. `own` is this host's name. Throws
// InputError.
std::vector<std::string> read_hosts(const Arguments& arguments, const std::string& flag,
                                    const std::string& own);

// For a run that this host takes part in. A lone word without a digit that is not this host is
// most likely a mistyped file, and would fail the run only at its end. Throws InputError.
void reject_mistyped_hostfile(const Arguments& arguments, const std::string& flag,
                              const std::string& own);

}  // namespace shakedown
