#pragma once

#include <string>

#include "base/hosts/host_names.h"

namespace shakedown {

inline constexpr std::size_t kMaxHostfileBytes = 16 << 20;

// Adds the hosts of an MPI hostfile: the words of HostList::add, settings such as "slots=8", and
// comments from #. Throws InputError, with the file's name and the line.
void parse_hostfile(const std::string& text, const std::string& file_name, HostList& hosts);

}  // namespace shakedown
