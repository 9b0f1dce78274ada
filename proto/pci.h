// What follows from a device's place on the PCIe bus.
#pragma once

#include <algorithm>

#include "proto/pb.h"
#include "proto/topology.pb.h"

namespace shakedown {

// From near to far. nvidia-smi topo calls them PIX or PXB, PHB, NODE and SYS.
enum class PciDistance { same_switch, same_root, same_numa_node, far };

inline PciDistance distance_between(const pb::PciDevice& one, const pb::PciDevice& other) {
  // Below one root port there is one device or one switch.
  if (!one.bridges().empty() && !other.bridges().empty() &&
      one.bridges(0).address() == other.bridges(0).address())
    return PciDistance::same_switch;
  if (one.has_numa_node() && other.has_numa_node() && one.numa_node() != other.numa_node())
    return PciDistance::far;
  if (!one.root().empty() && one.root() == other.root()) return PciDistance::same_root;
  return one.has_numa_node() && other.has_numa_node() ? PciDistance::same_numa_node
                                                      : PciDistance::far;
}

// One way, in GB/s; 0 if either is not known.
inline double pcie_gbps(unsigned generation, unsigned width) {
  constexpr double kThirdGenerationLane = 8.0 * 128 / 130 / 8;
  if (generation < 3) return 0.25 * generation * width;
  return kThirdGenerationLane * (1U << (std::min(generation, 8U) - 3)) * width;
}

}  // namespace shakedown
