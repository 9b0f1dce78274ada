// What joins the GPUs of a run, and how much it can carry.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/gpu_models.h"
#include "coordinator/diagnosis/hardware/ports.h"
#include "proto/pci.h"

namespace shakedown {

class Hardware;

struct Path {
  enum class Kind {
    unknown,
    nvlink,
    detour,  // By NVLinks through a third GPU, or by PCIe, as the library chooses.
    pcie_switch,
    through_cpu,
    ethernet,  // Sockets.
    without_gpudirect,
    infiniband,
    roce,
    efa,
  };

  Kind kind = Kind::unknown;
  double gbps = 0;  // One way; 0 if it is not known.
  PciDistance distance = PciDistance::far;
  int sharers = 1;  // Of its ports, while all GPUs of the run are busy.

  bool is_rdma() const { return kind >= Kind::without_gpudirect; }
  const char* name() const;
  auto operator<=>(const Path&) const = default;
};

class Topology {
 public:
  struct Gpu {
    pb::DeviceInfo info;  // As it was before the run.
    const pb::GpuModel* model = nullptr;
    bool is_shared = false;  // With other replicas or guests, so that its speed says nothing.
    double pcie_gbps = 0;    // Of the narrowest link on the way to the CPU, when all is well.
    double nvlink_gbps = 0;  // Of one.
    int links_to_switches = 0;
    int links_to_unknown = 0;
    std::map<std::string, int> links_to_gpus;  // By their PCI addresses.
    GpuPorts ports;
    int port_sharers = 1;

    double host_gbps() const;
    bool has_gpudirect() const { return ports.direct && info.limits().gpudirect_rdma(); }
  };

  Topology() = default;
  Topology(const Hardware& hardware, const Members& members);
  Topology(const std::vector<pb::DeviceInfo>& gpus, std::map<std::string, pb::HostResult> hosts);
  Topology(Topology&&) = default;  // Its GPUs point into its hosts, so it cannot be copied.
  Topology& operator=(Topology&&) = default;

  const Gpu& gpu(const Member& member) const;
  const pb::HostResult& host(const std::string& name) const;

  Path between(const Member& one, const Member& other) const;
  // Those that a ring through the group takes; the slowest decides. None if they are not known.
  std::vector<Path> of_ring(const Members& group) const;
  bool share_a_clique(const Members& group) const;

 private:
  void deal_ports(const pb::HostResult& host, const std::vector<Gpu*>& in_the_run);
  Path within_nvlink_domain(const Members& group) const;
  Path out_of_host(const Members& on_host) const;

  std::map<std::string, Gpu> gpus_;
  std::map<std::string, pb::HostResult> hosts_;
};

// Whether NCCL_IB_HCA can safely hold it to some of its ports. In a virtual machine the nearest
// ones are a guess, and EFA's plug-in chooses by itself.
bool can_choose_ports(const Topology::Gpu& gpu);

}  // namespace shakedown
