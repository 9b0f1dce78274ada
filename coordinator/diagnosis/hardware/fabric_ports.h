// Tells the ports that carry the GPUs' traffic from those for storage and management.
#pragma once

#include <vector>

#include "coordinator/diagnosis/hardware/survey.h"

namespace shakedown {

using PortList = std::vector<const pb::InfinibandPort*>;

// Of one host, as they were before the run, whether up or not.
struct FabricPorts {
  PortList all;
  PortList serving;               // Those of them that are nearest to a GPU of the run.
  std::vector<PortList> of_gpus;  // The nearest to each GPU of the host.
  bool were_read_again = false;
};

inline bool is_up(const pb::InfinibandPort& port) { return port.state() == "ACTIVE"; }

// In Gb/s: 0 if it is down, and 1 if it is up at an unknown rate.
inline double rate_of(const pb::InfinibandPort& port) {
  return !is_up(port) ? 0 : port.has_gigabits() ? port.gigabits() : 1;
}

// In the order of `survey`.
std::vector<FabricPorts> find_fabric_ports(const Hardware& hardware, const Survey& survey);

}  // namespace shakedown
