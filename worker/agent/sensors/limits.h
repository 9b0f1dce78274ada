// The worker's limits on resources, which its replicas inherit.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace shakedown {

// Of open files and locked memory, to the hard limits. Slurm passes on a login node's soft ones,
// which are too low for RDMA.
void raise_limits();

// Nothing if there is none, or if the process is privileged to exceed it.
std::optional<std::uint64_t> locked_memory_limit(const std::filesystem::path& root);

}  // namespace shakedown
