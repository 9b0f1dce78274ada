#include "coordinator/diagnosis/hardware/paths.h"

#include <array>
#include <set>

#include "base/ranges.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {
namespace {

using Gpu = Topology::Gpu;
using Kind = Path::Kind;
using Peer = pb::GpuTopology::NvLinkPeer;

const pb::PciDevice& pci_of(const Gpu& gpu) { return gpu.info.topology().pci(); }

double healthy_pcie_gbps(const Gpu& gpu) {
  const pb::GpuCounters& nvml = gpu.info.health().before();
  const pb::PciLink& own = pci_of(gpu).link();
  unsigned width = nvml.has_pcie_max_width() ? nvml.pcie_max_width() : own.max_width();
  if (gpu.model != nullptr && gpu.model->narrowest_pcie_width() > 0)
    width = std::min(width, std::max(nvml.pcie_width(), gpu.model->narrowest_pcie_width()));
  double gbps = pcie_gbps(
      nvml.has_pcie_max_generation() ? nvml.pcie_max_generation() : own.max_generation(), width);
  for (const pb::PciLink& bridge : pci_of(gpu).bridges()) {
    // The bridges of a hypervisor report links that no GPU server has.
    if (bridge.max_generation() >= 3 && bridge.max_width() >= 4)
      gbps = std::min(gbps, pcie_gbps(bridge.max_generation(), bridge.max_width()));
  }
  return gbps;
}

Gpu describe(const pb::DeviceInfo& info) {
  Gpu gpu{info, find_gpu_model(info.model())};
  gpu.pcie_gbps = healthy_pcie_gbps(gpu);
  if (const pb::GpuArchitecture* architecture = find_gpu_architecture(info.architecture()))
    gpu.nvlink_gbps = architecture->nvlink_gbps();
  gpu.links_to_unknown = static_cast<int>(
      std::ranges::count_if(info.health().before().nvlinks(), &pb::GpuCounters::NvLink::up));
  for (const Peer& peer : info.topology().nvlinks()) {
    if (peer.kind() == Peer::SWITCH) ++gpu.links_to_switches;
    if (peer.kind() == Peer::GPU) ++gpu.links_to_gpus[peer.pci()];
    if (peer.kind() != Peer::UNKNOWN && gpu.links_to_unknown > 0) --gpu.links_to_unknown;
  }
  return gpu;
}

bool has_no_path_of_its_own(const Gpu& gpu) {
  return !is_gpu(gpu.info.device()) || gpu.is_shared || gpu.info.limits().is_slice();
}

int links_between(const Gpu& one, const Gpu& other) {
  if (one.links_to_switches > 0) return std::min(one.links_to_switches, other.links_to_switches);
  const auto found = one.links_to_gpus.find(other.info.pci());
  return found == one.links_to_gpus.end() ? 0 : found->second;
}

Path over_pcie(const Gpu& one, const Gpu& other) {
  const PciDistance distance = distance_between(pci_of(one), pci_of(other));
  // The cards that lack GPUDirect lack peer access too.
  const bool direct = distance == PciDistance::same_switch && one.info.limits().gpudirect_rdma();
  return {direct ? Kind::pcie_switch : Kind::through_cpu, std::min(one.pcie_gbps, other.pcie_gbps),
          distance};
}

Kind kind_of(const Port& port) {
  return port.network() == Port::EFA    ? Kind::efa
         : port.network() == Port::ROCE ? Kind::roce
                                        : Kind::infiniband;
}

}  // namespace

const char* Path::name() const {
  constexpr std::array kNames = {"",
                                 "NVLink",
                                 "a detour",
                                 "a PCIe switch",
                                 "PCIe through the CPU",
                                 "Ethernet",
                                 "RDMA through the CPU",
                                 "InfiniBand",
                                 "RoCE",
                                 "EFA"};
  return kNames.at(static_cast<std::size_t>(kind));
}

double Gpu::host_gbps() const {
  return model != nullptr && model->cpu_link_gbps() > 0 ? model->cpu_link_gbps() : pcie_gbps;
}

bool can_choose_ports(const Gpu& gpu) {
  return gpu.ports.behind_its_switch && kind_of(*gpu.ports.own[0]) != Kind::efa;
}

Topology::Topology(const Hardware& hardware, const Members& members)
    : Topology(mapped(std::views::values(hardware.devices()), &Hardware::Gpu::info),
               hardware.hosts()) {
  std::set<std::string> taken;
  for (const Member& member : members) {
    if (!gpus_.contains(member.device)) continue;
    gpus_.at(member.device).is_shared =
        !taken.insert(member.device).second || hardware.devices().at(member.device).is_virtual;
  }
}

Topology::Topology(const std::vector<pb::DeviceInfo>& gpus,
                   std::map<std::string, pb::HostResult> hosts)
    : hosts_(std::move(hosts)) {
  std::map<std::string, std::vector<Gpu*>> on_host;
  for (const pb::DeviceInfo& info : gpus)
    on_host[info.host()].push_back(&gpus_.emplace(info.device(), describe(info)).first->second);
  for (const auto& [name, own] : on_host) deal_ports(host(name), own);
}

// Among all of the host's GPUs, so that a job with a few of them is not expected to fill all ports.
void Topology::deal_ports(const pb::HostResult& host, const std::vector<Gpu*>& in_the_run) {
  std::vector<const pb::PciDevice*> places;
  std::set<std::string> addresses;
  for (const Gpu* gpu : in_the_run) {
    places.push_back(&pci_of(*gpu));
    addresses.insert(gpu->info.pci());
  }
  for (const pb::PciDevice& other : host.topology().gpus()) {
    if (!addresses.contains(other.link().address())) places.push_back(&other);
  }
  const std::vector<GpuPorts> dealt = share_out_ports(places, host);
  std::map<const Port*, int> users;
  for (std::size_t i = 0; i < in_the_run.size(); ++i) {
    in_the_run[i]->ports = dealt[i];
    for (const Port* port : dealt[i].own) ++users[port];
  }
  for (Gpu* gpu : in_the_run) {
    for (const Port* port : gpu->ports.own)
      gpu->port_sharers = std::max(gpu->port_sharers, users[port]);
  }
}

const Gpu& Topology::gpu(const Member& member) const {
  static const Gpu kAbsent;
  const auto found = gpus_.find(member.device);
  return found == gpus_.end() ? kAbsent : found->second;
}

const pb::HostResult& Topology::host(const std::string& name) const {
  const auto found = hosts_.find(name);
  return found == hosts_.end() ? pb::HostResult::default_instance() : found->second;
}

bool Topology::share_a_clique(const Members& group) const {
  const std::string& clique = gpu(group[0]).info.topology().clique();
  return !clique.empty() && std::ranges::all_of(group, [&](const Member& member) {
    return gpu(member).info.topology().clique() == clique;
  });
}

Path Topology::between(const Member& one, const Member& other) const {
  const Gpu& a = gpu(one);
  const Gpu& b = gpu(other);
  if (has_no_path_of_its_own(a) || has_no_path_of_its_own(b)) return {};
  if (one.host != other.host && !share_a_clique({one, other})) {
    const Path near = out_of_host({one});
    const Path far = out_of_host({other});
    return {.kind = std::min(near.kind, far.kind),
            .gbps = std::min(near.gbps, far.gbps),
            .sharers = std::max(near.sharers, far.sharers)};
  }
  if (const int links = links_between(a, b); links > 0)
    return {Kind::nvlink, links * std::min(a.nvlink_gbps, b.nvlink_gbps)};
  const bool may_be_a_mesh = a.model != nullptr && a.model->wiring() == pb::GpuModel::MESH;
  if (a.links_to_unknown > 0 && b.links_to_unknown > 0)
    return {may_be_a_mesh ? Kind::detour : Kind::unknown};
  Path path = over_pcie(a, b);
  for (const auto& [third, links] : a.links_to_gpus) {
    if (b.links_to_gpus.contains(third)) path.kind = Kind::detour;
  }
  return path;
}

// A ring uses every link among its GPUs if these are joined each to each, or are a whole board.
Path Topology::within_nvlink_domain(const Members& group) const {
  const Gpu& first = gpu(group[0]);
  const auto fewest = [&](auto links_of) {
    int least = links_of(first);
    for (const Member& member : group) least = std::min(least, links_of(gpu(member)));
    return least;
  };
  if (const int links = fewest([](const Gpu& one) { return one.links_to_switches; }); links > 0)
    return {Kind::nvlink, links * first.nvlink_gbps};
  if (first.links_to_unknown > 0 || by_host(group).size() > 1) return {};
  const int links = fewest([&](const Gpu& one) {
    int within = 0;
    std::size_t neighbours = 0;
    for (const Member& member : group) {
      const int own = links_between(one, gpu(member));
      within += own;
      neighbours += own > 0 ? 1 : 0;
    }
    const bool whole_board =
        neighbours == one.links_to_gpus.size() && 2 * neighbours >= group.size();
    return neighbours + 1 == group.size() || whole_board ? within : 0;
  });
  if (links > 0) return {Kind::nvlink, links * first.nvlink_gbps};
  Path slowest = over_pcie(first, gpu(group[1]));
  for (const Member& member : group) {
    const Path own = over_pcie(first, gpu(member));
    if (&gpu(member) != &first) slowest.kind = std::max(slowest.kind, own.kind);
    slowest.gbps = std::min(slowest.gbps, own.gbps);
  }
  slowest.distance = PciDistance::far;
  return slowest;
}

Path Topology::out_of_host(const Members& on_host) const {
  const bool any_direct =
      std::ranges::any_of(on_host, [&](const Member& one) { return gpu(one).has_gpudirect(); });
  Path path{Kind::ethernet};
  std::set<const Port*> ports;
  double into_gpus = 0;
  for (const Member& member : on_host) {
    const Gpu& own = gpu(member);
    if (own.ports.own.empty() || own.has_gpudirect() != any_direct) continue;
    path.kind = any_direct ? kind_of(*own.ports.own[0]) : Kind::without_gpudirect;
    if (on_host.size() == 1) path.sharers = own.port_sharers;
    ports.insert(own.ports.own.begin(), own.ports.own.end());
    into_gpus += own.host_gbps();
  }
  for (const Port* port : ports) path.gbps += port->gigabits() / 8;
  if (into_gpus > 0) path.gbps = std::min(path.gbps, into_gpus);
  return path;
}

std::vector<Path> Topology::of_ring(const Members& group) const {
  const auto lacks_a_path = [&](const Member& one) { return has_no_path_of_its_own(gpu(one)); };
  if (group.size() < 2 || std::ranges::any_of(group, lacks_a_path)) return {};
  const std::vector<Members> hosts = by_host(group);
  if (hosts.size() == 1 || share_a_clique(group)) return {within_nvlink_domain(group)};
  std::set<Path> paths;
  for (const Members& on_host : hosts) {
    // NCCL then makes fewer rings, by rules of its own.
    if (on_host.size() != hosts[0].size()) return {};
    paths.insert(out_of_host(on_host));
    if (on_host.size() > 1) paths.insert(within_nvlink_domain(on_host));
  }
  return {paths.begin(), paths.end()};
}

}  // namespace shakedown
