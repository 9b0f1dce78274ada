// Which of a host's network ports serve which of its GPUs.
#pragma once

#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

using Ports = std::vector<const pb::InfinibandPort*>;

struct GpuPorts {
  Ports nearest;  // NCCL chooses among these.
  Ports own;      // Its share, when they are dealt among the GPUs that are equally near.
  bool behind_its_switch = false;
  // The host is built so that these ports reach the GPU's memory without the CPU's.
  bool direct = false;
};

// Of the ports that are up and not excluded. `gpus` are all that the host has.
std::vector<GpuPorts> find_nearest_ports(const std::vector<const pb::PciDevice*>& gpus,
                                         const pb::HostResult& host);

}  // namespace shakedown
