#include "tests/stand_ins/simulated_cluster.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "proto/protocol.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SimulatedPort, name, leaf, gbps, uplink, sharers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SimulatedGpu, info, uuid, model, host, clique, tflops,
                                   memory_gbps, pcie_gbps, host_gbps, uplink_sharers, pcie_switch,
                                   numa_node, peer_access, acs, switch_gbps, nvlink_gbps,
                                   all_reduce_share, near_ports, own_ports, network, gpudirect,
                                   is_slice)

namespace {

constexpr double kSocketGbps = 1.1;
constexpr double kUnlimited = std::numeric_limits<double>::max();

}  // namespace

SimulatedCluster::SimulatedCluster(const std::string& file)
    : gpus_(nlohmann::json::parse(std::ifstream(file)).get<std::vector<SimulatedGpu>>()) {}

bool SimulatedCluster::joined_by_nvlink(int one, int other) const {
  const SimulatedGpu& a = gpus_[one];
  return a.host == gpus_[other].host || (a.clique != 0 && a.clique == gpus_[other].clique);
}

double SimulatedCluster::direct_gbps(int one, int other) const {
  const auto found = gpus_[one].nvlink_gbps.find(other);
  return found != gpus_[one].nvlink_gbps.end()
             ? found->second
             : std::min(gpus_[one].switch_gbps, gpus_[other].switch_gbps);
}

double SimulatedCluster::pcie_gbps(int one, int other) const {
  const SimulatedGpu& a = gpus_[one];
  const SimulatedGpu& b = gpus_[other];
  const bool near = a.peer_access && !a.pcie_switch.empty() && a.pcie_switch == b.pcie_switch;
  const double share = near && !a.acs ? 0.8 : a.numa_node == b.numa_node && !near ? 0.4 : 0.22;
  return share * std::min(a.pcie_gbps, b.pcie_gbps);
}

// Alone on its host, a replica stripes over all the ports that are near and allowed.
std::vector<SimulatedPort> SimulatedCluster::ports_of(const SimulatedGroup& group, int rank) const {
  const SimulatedGpu& gpu = gpus_[group[rank].gpu];
  const auto on_its_host = [&](const SimulatedSeat& seat) {
    return gpus_[seat.gpu].host == gpu.host;
  };
  if (gpu.pcie_switch.empty() || std::ranges::count_if(group, on_its_host) > 1)
    return gpu.own_ports;
  std::vector<SimulatedPort> ports;
  for (std::size_t i = 0; i < gpu.near_ports.size(); ++i) {
    if (group[rank].ports == 0 || (group[rank].ports >> i & 1) != 0)
      ports.push_back(gpu.near_ports[i]);
  }
  return ports;
}

double SimulatedCluster::network_gbps(const SimulatedGroup& group, int one, int other,
                                      bool crowded) const {
  double gbps = kUnlimited;
  for (const auto& [near, far] : {std::pair{one, other}, {other, one}}) {
    const SimulatedGpu& gpu = gpus_[group[near].gpu];
    if (gpu.network == kSockets) return kSocketGbps;
    const std::vector<SimulatedPort> ports = ports_of(group, near);
    const std::vector<SimulatedPort> others = ports_of(group, far);
    for (const SimulatedPort& port : ports) {
      const bool same_leaf = std::ranges::count(others, port.leaf, &SimulatedPort::leaf) > 0;
      const double striped =
          port.gbps * static_cast<double>(ports.size()) * (same_leaf ? 1 : port.uplink);
      gbps = std::min(
          gbps, std::min(0.94 * striped / (crowded ? port.sharers : 1), gpu.host_gbps * 0.95) *
                    (gpu.gpudirect && !gpu.acs ? 1 : 0.33));
    }
  }
  return gbps;
}

double SimulatedCluster::link_gbps(const SimulatedGroup& group, int one, int other, bool by_nccl,
                                   bool crowded) const {
  const int a = group[one].gpu;
  const int b = group[other].gpu;
  if (gpus_[a].is_slice) return kSocketGbps;
  if (!joined_by_nvlink(a, b)) return 0.92 * network_gbps(group, one, other, crowded);
  double nvlink = direct_gbps(a, b);
  // A pair has few channels in a group that spans the network.
  const bool spans = !joined_by_nvlink(group.front().gpu, group.back().gpu);
  if (nvlink > 0) return by_nccl ? std::min(0.73 * nvlink, spans ? 80 : kUnlimited) : 0.86 * nvlink;
  // NCCL goes by way of a third GPU.
  for (const auto& [third, gbps] : gpus_[a].nvlink_gbps)
    nvlink = std::max(nvlink, std::min(gbps, direct_gbps(third, b)));
  return by_nccl && nvlink > 0 ? 0.73 * nvlink : pcie_gbps(a, b);
}

double SimulatedCluster::ring_within(const std::vector<int>& gpus) const {
  double nvlink = kUnlimited;
  double pcie = kUnlimited;
  for (const int one : gpus) {
    double own = gpus_[one].switch_gbps;
    for (const auto& [other, gbps] : gpus_[one].nvlink_gbps)
      own += std::ranges::count(gpus, other) > 0 ? gbps : 0;
    const bool is_bridge = gpus_[one].nvlink_gbps.size() == 1 && gpus.size() > 2;
    nvlink = std::min(nvlink, is_bridge ? 0 : own);
    if (one != gpus[0]) pcie = std::min(pcie, pcie_gbps(gpus[0], one));
  }
  if (gpus.size() == 1) return kUnlimited;
  return nvlink == 0 ? pcie : nvlink * (gpus.size() >= 8 ? gpus_[gpus[0]].all_reduce_share : 0.76);
}

double SimulatedCluster::ring_gbps(const SimulatedGroup& group, bool crowded) const {
  if (gpus_[group[0].gpu].is_slice) return kSocketGbps;
  std::map<int, std::vector<int>> domains;  // The ranks that NVLink or one host joins.
  for (int rank = 0; rank < std::ssize(group); ++rank) {
    const SimulatedGpu& gpu = gpus_[group[rank].gpu];
    domains[gpu.clique != 0 ? -gpu.clique : gpu.host].push_back(rank);
  }
  double gbps = kUnlimited;
  for (auto domain = domains.begin(); domain != domains.end(); ++domain) {
    const std::vector<int>& ranks = domain->second;
    const std::vector<int>& next =
        (std::next(domain) == domains.end() ? domains.begin() : std::next(domain))->second;
    std::vector<int> gpus;
    std::set<std::string> rails;
    double slowest = kUnlimited;
    for (std::size_t place = 0; place < ranks.size(); ++place) {
      const SimulatedGpu& gpu = gpus_[gpus.emplace_back(group[ranks[place]].gpu)];
      if (domains.size() == 1) continue;
      rails.insert(gpu.own_ports.empty() ? "" : std::to_string(gpu.host) + gpu.own_ports[0].name);
      slowest = std::min(slowest, network_gbps(group, ranks[place], next[place % next.size()],
                                               crowded && ranks.size() == 1));
    }
    gbps = std::min(gbps, ring_within(gpus));
    // The rings carry equal parts, so the slowest sets the pace.
    if (domains.size() > 1) gbps = std::min(gbps, slowest * static_cast<double>(rails.size()));
  }
  return gbps;
}

pb::Finished SimulatedCluster::connections(const SimulatedGroup& group, int rank) const {
  const SimulatedGpu& gpu = gpus_[group[rank].gpu];
  std::set<std::string> transports;
  pb::Finished finished;
  for (const SimulatedSeat& seat : group) {
    if (seat.gpu == group[rank].gpu) continue;
    if (gpu.is_slice || !joined_by_nvlink(group[rank].gpu, seat.gpu)) {
      transports.insert(gpu.network);
      if (gpu.gpudirect && !transports.contains(kSockets)) transports.insert(kGpuDirect);
      continue;
    }
    transports.insert(gpu.peer_access ? kPeerToPeer : kSharedMemory);
    if (gpus_[seat.gpu].host != gpu.host) transports.insert(kNvLinkBetweenHosts);
    if (gpu.all_reduce_share > 0.9) transports.insert(kSumsInNvSwitch);
  }
  for (const std::string& transport : transports) finished.add_transports(transport);
  if (transports.contains("NET/IB")) {
    for (const SimulatedPort& port : ports_of(group, rank)) finished.add_ports(port.name);
  }
  return finished;
}

}  // namespace shakedown
