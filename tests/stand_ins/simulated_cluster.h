// How fast the GPUs and links of a simulated cluster are. tests/harness/simulation.py writes the
// file. It shares no code and no figure with the product's expected speeds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/replica.pb.h"

namespace shakedown {

struct SimulatedPort {
  std::string name;
  std::string leaf;
  double gbps = 0;
  double uplink = 1;  // The share of that which gets to another leaf.
  int sharers = 1;
};

struct SimulatedGpu {
  std::string info;  // A pb::DeviceInfo, as JSON.
  std::string uuid;
  std::string model;
  int host = 0;
  int clique = 0;
  std::map<std::string, double> tflops;
  double memory_gbps = 0;
  double pcie_gbps = 0;
  double host_gbps = 0;    // Alone,
  int uplink_sharers = 1;  // and how many split that.
  std::string pcie_switch;
  int numa_node = 0;
  bool peer_access = false;
  bool acs = false;
  double switch_gbps = 0;             // Of its NVLinks to switches,
  std::map<int, double> nvlink_gbps;  // and to other GPUs.
  double all_reduce_share = 0;        // Of those, on a whole board.
  std::vector<SimulatedPort> near_ports;
  std::vector<SimulatedPort> own_ports;
  std::string network;
  bool gpudirect = false;
  bool is_slice = false;
};

// A replica of a trial.
struct SimulatedSeat {
  int gpu = 0;
  unsigned ports = 0;  // Which of its near ports NCCL_IB_HCA leaves it, as bits; 0 for all.
};
using SimulatedGroup = std::vector<SimulatedSeat>;

class SimulatedCluster {
 public:
  explicit SimulatedCluster(const std::string& file);

  const std::vector<SimulatedGpu>& gpus() const { return gpus_; }

  // `crowded` is for a trial beside others, which share its ports.
  double link_gbps(const SimulatedGroup& group, int one, int other, bool by_nccl,
                   bool crowded) const;
  double ring_gbps(const SimulatedGroup& group, bool crowded) const;
  pb::Finished connections(const SimulatedGroup& group, int rank) const;

 private:
  bool joined_by_nvlink(int one, int other) const;
  double direct_gbps(int one, int other) const;
  double pcie_gbps(int one, int other) const;
  std::vector<SimulatedPort> ports_of(const SimulatedGroup& group, int rank) const;
  double network_gbps(const SimulatedGroup& group, int one, int other, bool crowded) const;
  double ring_within(const std::vector<int>& gpus) const;

  std::vector<SimulatedGpu> gpus_;
};

}  // namespace shakedown
