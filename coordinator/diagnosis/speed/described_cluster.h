// A healthy cluster made from a model's figures, as workers would report it.
#pragma once

#include "coordinator/diagnosis/hardware/paths.h"

namespace shakedown {

struct ClusterDescription {
  const pb::GpuModel* model = nullptr;
  std::uint32_t gpus_per_node = 1;
  std::uint32_t nodes = 1;
  bool bridged = false;  // PCIe cards, in pairs.
  std::uint32_t ports_per_node = 0;
  double gigabits = 0;  // Of a port.
  pb::InfinibandPort::Network network = pb::InfinibandPort::INFINIBAND;
};

struct DescribedCluster {
  Topology topology;
  Members members;
};

DescribedCluster make_cluster(const ClusterDescription& description);

}  // namespace shakedown
