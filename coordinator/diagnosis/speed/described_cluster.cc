#include "coordinator/diagnosis/speed/described_cluster.h"

#include <fmt/format.h>

namespace shakedown {
namespace {

using Peer = pb::GpuTopology::NvLinkPeer;

constexpr std::uint32_t kNodesOfARack = 18;

std::string address_of(std::uint32_t gpu) { return fmt::format("0000:{:02x}:00.0", gpu); }

// On a board each GPU has a PCIe switch to itself and its ports. Nothing is known of other servers.
void place(pb::PciDevice& device, const ClusterDescription& cluster, std::uint32_t gpu) {
  if (cluster.model->board_gpus() > 0 || cluster.gpus_per_node == 1)
    device.add_bridges()->set_address(std::to_string(gpu));
}

void wire(pb::GpuTopology& topology, const ClusterDescription& cluster, std::uint32_t gpu) {
  const std::uint32_t gpus = cluster.gpus_per_node;
  const pb::GpuModel::Wiring wiring = cluster.model->wiring();
  for (std::uint32_t link = 0; link < cluster.model->nvlinks(); ++link) {
    if (wiring == pb::GpuModel::SWITCH) {
      topology.add_nvlinks()->set_kind(Peer::SWITCH);
      continue;
    }
    // A pair on a mesh may have one link only, and so may all but a whole board.
    const std::uint32_t step = link / 2 % (gpus / 2 + 1) + 1;
    const std::uint32_t other = wiring == pb::GpuModel::BRIDGE ? gpu ^ 1
                                : gpus == cluster.model->board_gpus()
                                    ? (gpu + (link % 2 == 0 ? step : gpus - step)) % gpus
                                    : link;
    if (other == gpu || other >= gpus || (wiring == pb::GpuModel::BRIDGE && !cluster.bridged))
      continue;
    Peer& peer = *topology.add_nvlinks();
    peer.set_kind(Peer::GPU);
    peer.set_pci(address_of(other));
  }
}

pb::DeviceInfo make_gpu(const ClusterDescription& cluster, std::uint32_t node,
                        std::uint32_t index) {
  const pb::GpuModel& model = *cluster.model;
  pb::DeviceInfo gpu;
  gpu.set_host(std::to_string(node));
  gpu.set_device(fmt::format("{}/{}", node, index));
  gpu.set_model(model.name());
  gpu.set_architecture(model.architecture());
  gpu.set_pci(address_of(index));
  pb::GpuLimits& limits = *gpu.mutable_limits();
  limits.set_multiprocessors(model.multiprocessors());
  limits.set_sm_mhz(model.sm_mhz());
  limits.set_memory_mhz(model.memory_mhz());
  limits.set_memory_bus_bits(model.memory_bus_bits());
  limits.set_gpudirect_rdma(!model.consumer());
  pb::GpuCounters& link = *gpu.mutable_health()->mutable_before();
  link.set_pcie_max_generation(model.pcie_generation());
  link.set_pcie_max_width(16);
  link.set_pcie_width(16);
  pb::GpuTopology& topology = *gpu.mutable_topology();
  topology.mutable_pci()->mutable_link()->set_address(gpu.pci());
  place(*topology.mutable_pci(), cluster, index);
  wire(topology, cluster, index);
  // The switches of such a model are in its rack.
  if (model.wiring() == pb::GpuModel::SWITCH && model.cpu_link_gbps() > 0)
    topology.set_clique(std::to_string(node / kNodesOfARack));
  return gpu;
}

pb::HostResult make_host(const ClusterDescription& cluster) {
  pb::HostResult host;
  for (std::uint32_t number = 0; number < cluster.ports_per_node; ++number) {
    Port& port = *host.add_ports_before();
    port.set_port(fmt::format("port{}", number));
    port.set_state("ACTIVE");
    port.set_network(cluster.network);
    port.set_gigabits(cluster.gigabits);
    place(*port.mutable_pci(), cluster, number * cluster.gpus_per_node / cluster.ports_per_node);
  }
  return host;
}

}  // namespace

DescribedCluster make_cluster(const ClusterDescription& description) {
  std::vector<pb::DeviceInfo> gpus;
  std::map<std::string, pb::HostResult> hosts;
  Members members;
  for (std::uint32_t node = 0; node < description.nodes; ++node) {
    hosts[std::to_string(node)] = make_host(description);
    for (std::uint32_t index = 0; index < description.gpus_per_node; ++index) {
      const pb::DeviceInfo& gpu = gpus.emplace_back(make_gpu(description, node, index));
      members.push_back(
          {static_cast<std::uint32_t>(members.size()), gpu.host(), gpu.device(), index});
    }
  }
  return {Topology(gpus, std::move(hosts)), std::move(members)};
}

}  // namespace shakedown
