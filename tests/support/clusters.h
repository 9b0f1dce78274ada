#pragma once

#include "coordinator/diagnosis/speed/described_cluster.h"

namespace shakedown {

// Whole boards, each with so many InfiniBand ports.
inline DescribedCluster cluster_of(const char* model, std::uint32_t nodes = 1,
                                   std::uint32_t ports = 0, double gigabits = 400) {
  const pb::GpuModel* found = find_gpu_model(model);
  return make_cluster({.model = found,
                       .gpus_per_node = std::max(found->board_gpus(), 1U),
                       .nodes = nodes,
                       .ports_per_node = ports,
                       .gigabits = gigabits});
}

}  // namespace shakedown
