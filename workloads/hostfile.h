#pragma once

#include <string>
#include <vector>

namespace shakedown {

// The hosts of an MPI hostfile, each once: "node1", "node1 slots=8", "node1:8", "user@node1", lists
// with commas, and comments from #. Throws InputError, with the file's name and the line.
std::vector<std::string> parse_hostfile(const std::string& text, const std::string& file_name);

}  // namespace shakedown
