#include "coordinator/diagnosis/speed/settings.h"

#include <map>

#include "base/ranges.h"
#include "proto/host_check.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using Id = SlowReason::Id;

// docs/speeds.md states these.
constexpr double kLowestShareOfDefault = 0.7;
constexpr double kLowestShareOfPeers = 0.9;
// Of the highest clock; docs/health.md states it. A GPU at its power cap may fall to 0.7.
constexpr double kLowestLockedClock = 0.6;

// Whether the host has a fabric for its GPUs, and whether it has only some adapter that can do
// RDMA.
enum class Rdma { none, incidental, fabric };

Rdma rdma_of(const Members& on_host, const Topology& topology) {
  Rdma found = Rdma::none;
  std::size_t beside_a_dead_port = 0;
  for (const Member& member : on_host) {
    const Topology::Gpu& gpu = topology.gpu(member);
    for (const Port* port : gpu.ports.nearest)
      found =
          std::max(found, port->network() != Port::ROCE || gpu.has_gpudirect() ? Rdma::fabric
                                                                               : Rdma::incidental);
    const auto is_beside_it = [&](const Port& port) {
      return port.network() == Port::INFINIBAND && !port.excluded() &&
             distance_between(gpu.info.topology().pci(), port.pci()) == PciDistance::same_switch;
    };
    if (std::ranges::any_of(topology.host(member.host).ports_before(), is_beside_it))
      ++beside_a_dead_port;
  }
  return beside_a_dead_port == on_host.size() ? Rdma::fabric : found;
}

// A GPU with a light load lowers its clocks by itself, so the driver must name the setting.
Shortfalls judge_clock_locks(const Members& members, const Topology& topology,
                             const SlowReasons& reasons) {
  Shortfalls locked;
  for (const Member& member : members) {
    const pb::DeviceInfo& gpu = topology.gpu(member).info;
    const auto& samples = gpu.health().throttled_under_load();
    const auto set = samples.find("application_clocks");
    if (set == samples.end() || set->second < gpu.health().samples()) continue;
    const std::optional<SlowReason> reason = reasons.test(Id::locked_clocks, {member});
    if (!reason) continue;
    const bool far_below = gpu.health().max_sm_mhz() < kLowestLockedClock * gpu.limits().sm_mhz();
    locked.push_back({.members = {member},
                      .summary = "The clocks are locked",
                      .severity = far_below ? F::ERROR : F::WARNING,
                      .reason = reason});
  }
  return locked;
}

std::string rdma_route_of(const Topology::Gpu& gpu) {
  const auto found = gpu.info.libraries().find(kRdmaRoute);
  return found == gpu.info.libraries().end() ? "" : found->second;
}

// What NCCL would report between hosts. EFA's driver reaches the GPU in a way of its own.
Connections foresee_connections(const Members& members, const Topology& topology,
                                std::vector<std::string>& gaps) {
  Connections connections;
  bool is_unknown = false;
  for (const Member& member : members) {
    const Topology::Gpu& gpu = topology.gpu(member);
    const std::string route = rdma_route_of(gpu);
    const bool has_efa = contains(gpu.ports.nearest, Port::EFA, &Port::network);
    if (route == kRdmaTurnedOff) {
      if (!has_efa) connections[member.id].add_transports(kSockets);
    } else if (route == kRdmaThroughHost && !has_efa) {
      connections[member.id].add_transports(std::string(kNetworkPrefix) + "IB");
    } else if (route != kRdmaByPeerMemory && gpu.has_gpudirect()) {
      is_unknown = true;
    }
  }
  if (is_unknown)
    gaps.emplace_back("GPUDirect RDMA: without nvidia-peermem, only a run shows whether it works");
  return connections;
}

// Nothing shows that jobs here span hosts, unless the host gives every GPU a port for that.
Shortfalls judge_paths(const Members& members, const Topology& topology,
                       const SlowReasons& reasons) {
  const Members direct =
      filtered(members, [&](const Member& one) { return topology.gpu(one).has_gpudirect(); });
  const F::Severity severity = direct.size() == members.size() ? F::ERROR : F::WARNING;
  Shortfalls found;
  if (auto reason = reasons.test(Id::sockets, members);
      reason && rdma_of(members, topology) == Rdma::fabric) {
    reason->text = "A job that has the environment of this check would not use RDMA.";
    found.push_back({Area::network, members, "NCCL_IB_DISABLE or NCCL_NET turns RDMA off", 0,
                     F::WARNING, reason});
  }
  if (const auto reason = reasons.test(Id::no_gpudirect, direct))
    found.push_back({Area::network, direct, "GPUDirect RDMA is off", 0, severity, reason});
  const Members with_a_port = filtered(
      direct, [&](const Member& one) { return topology.gpu(one).ports.behind_its_switch; });
  const Members with_a_peer = filtered(members, [&](const Member& one) {
    return std::ranges::any_of(members, [&](const Member& other) {
      return other.id != one.id && topology.between(one, other).kind == Path::Kind::pcie_switch;
    });
  });
  if (const auto reason = reasons.test(Id::acs, with_a_port)) {
    found.push_back({Area::network, with_a_port, "ACS is on", 0, severity, reason});
  } else if (const auto between_gpus = reasons.test(Id::acs, with_a_peer)) {
    found.push_back({Area::peer_links, with_a_peer, "ACS is on", 0, F::WARNING, between_gpus});
  }
  return found;
}

}  // namespace

Findings judge_settings(const Members& members, const Hardware& hardware, const Topology& topology,
                        std::vector<std::string>& gaps) {
  const Connections connections = foresee_connections(members, topology, gaps);
  const SlowReasons reasons(hardware, topology, connections);
  Findings findings =
      gather_shortfalls(judge_power_limits(members, topology, reasons, false), topology, 1);
  for (F& lowered : findings)
    lowered.set_action(
        "Restore the limit with nvidia-smi -pl. If it is lower on purpose, give --hardware-only.");
  Shortfalls others = judge_clock_locks(members, topology, reasons);
  append(others, judge_paths(members, topology, reasons));
  append(findings, gather_shortfalls(others, topology, 1));
  const auto is_idle = [&](const Member& one) {
    return topology.gpu(one).info.health().loaded_samples() == 0;
  };
  if (std::ranges::any_of(members, is_idle))
    gaps.emplace_back("Locked clocks, and the cooling: an idle GPU does not show them");
  const auto hides_acs = [&](const Member& one) {
    const auto& bridges = topology.gpu(one).info.topology().pci().bridges();
    return bridges.size() > 1 && !bridges.rbegin()->has_acs_redirects();
  };
  if (std::ranges::any_of(members, hides_acs)) gaps.emplace_back("ACS: only root may read it");
  return findings;
}

Shortfalls judge_power_limits(const Members& members, const Topology& topology,
                              const SlowReasons& reasons, bool speed_is_given) {
  const auto kind_of = [&](const Member& member) {
    const pb::DeviceInfo& gpu = topology.gpu(member).info;
    return std::pair{gpu.model(), gpu.health().default_limit_watts()};
  };
  std::map<std::pair<std::string, double>, std::vector<double>> limits;
  for (const Member& member : members)
    limits[kind_of(member)].push_back(topology.gpu(member).info.health().limit_watts());
  Shortfalls lowered;
  for (const Member& member : members) {
    const Topology::Gpu& gpu = topology.gpu(member);
    const std::optional<SlowReason> reason = reasons.test(Id::power_limit, {member});
    if (!reason) continue;
    const double watts = gpu.info.health().limit_watts();
    const bool far_below =
        watts < kLowestShareOfDefault * gpu.info.health().default_limit_watts() ||
        watts < kLowestShareOfPeers * median(limits.at(kind_of(member)), Middle::upper);
    // Beside a Grace, the driver moves the limit, since the two share one budget.
    if (!far_below && gpu.model != nullptr && gpu.model->cpu_link_gbps() > 0) continue;
    lowered.push_back({.members = {member},
                       .summary = "The power limit is lowered",
                       .severity = far_below && !speed_is_given ? F::ERROR : F::WARNING,
                       .reason = reason});
  }
  return lowered;
}

Shortfalls judge_transports(const pb::Workload& workload, const Members& members,
                            const Topology& topology, const SlowReasons& reasons) {
  const std::vector<Members> hosts = by_host(members);
  if (hosts.size() < 2 || restricts_nccl(workload)) return {};
  const auto found = [&](Area area, const char* summary, const SlowReason& reason, bool is_error) {
    return Shortfalls{{area, members, summary, 0, is_error ? F::ERROR : F::WARNING, reason}};
  };
  const bool whole_gpus = !topology.of_ring(members).empty();
  if (const auto reason = reasons.test(Id::no_imex, members);
      reason && whole_gpus && topology.share_a_clique(members))
    return found(Area::peer_links, "NVLink between the hosts is not in use", *reason, true);
  if (const auto reason = reasons.test(Id::sockets, members)) {
    Rdma least = Rdma::fabric;
    for (const Members& on_host : hosts) least = std::min(least, rdma_of(on_host, topology));
    if (least == Rdma::none) return {};
    return found(Area::network, "NCCL used sockets, although these hosts have RDMA adapters",
                 *reason, least == Rdma::fabric);
  }
  // Behind another switch NCCL goes through the host's memory by its own choice.
  const Members near = filtered(
      members, [&](const Member& one) { return topology.gpu(one).ports.behind_its_switch; });
  if (const auto reason = reasons.test(Id::no_gpudirect, near); reason && whole_gpus)
    return found(Area::network, "GPUDirect RDMA is not in use", *reason, true);
  return {};
}

bool restricts_nccl(const pb::Workload& workload) {
  pb::Nccl settings = workload.nccl();
  settings.clear_nccl_socket_ifname();
  settings.clear_nccl_ib_gid_index();
  settings.clear_nccl_ib_timeout();
  settings.clear_nccl_ib_retry_cnt();
  settings.clear_nccl_ib_qps_per_connection();
  settings.clear_nccl_cross_nic();
  settings.clear_nccl_pxn_disable();
  settings.clear_nccl_p2p_pxn_level();
  return settings.ByteSizeLong() > 0;
}

}  // namespace shakedown
