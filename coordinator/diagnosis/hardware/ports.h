// Which of a host's network ports serve which of its GPUs.
#pragma once

#include <vector>

#include "proto/pb.h"
#include "proto/pci.h"
#include "proto/report.pb.h"

namespace shakedown {

using Port = pb::InfinibandPort;
using Ports = std::vector<const Port*>;

inline bool is_up(const pb::InfinibandPort& port) { return port.state() == "ACTIVE"; }

// In Gb/s: 0 if it is down, and 1 if it is up at an unknown rate.
inline double rate_of(const pb::InfinibandPort& port) {
  return !is_up(port) ? 0 : port.has_gigabits() ? port.gigabits() : 1;
}

struct NearestPorts {
  PciDistance distance = PciDistance::far;
  Ports ports;
};

NearestPorts nearest_to(const pb::PciDevice& gpu, const Ports& ports);

struct GpuPorts {
  Ports nearest;  // NCCL chooses among these.
  Ports own;      // Its share, when they are dealt among the GPUs that are equally near.
  bool behind_its_switch = false;
  // The host is built so that these ports reach the GPU's memory without the CPU's.
  bool direct = false;
};

// Of the ports that are up and not excluded. `gpus` are all that the host has.
std::vector<GpuPorts> share_out_ports(const std::vector<const pb::PciDevice*>& gpus,
                                      const pb::HostResult& host);

}  // namespace shakedown
