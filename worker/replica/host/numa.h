// A copy to a GPU, or a network's staging buffer, is slower from the other socket's memory.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

namespace shakedown {

struct NumaNode {
  int number = 0;
  std::set<int> cpus;
};

// Of the device at an address such as "0000:1b:00.0", if the host says.
std::optional<NumaNode> find_numa_node(const std::string& pci,
                                       const std::filesystem::path& root = "/");

// Those of the `allowed` CPUs that are on the node; or all, where a cgroup leaves too few there.
std::set<int> choose_cpus(const NumaNode& node, const std::set<int>& allowed, int replicas_on_host);

// Runs this thread, and those that it starts, on the node, and takes new memory from there while
// it has any. What the kernel refuses is left as it was.
void move_to(const NumaNode& node, int replicas_on_host);

}  // namespace shakedown
