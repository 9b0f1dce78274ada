#include <map>

#include "base/ranges.h"
#include "coordinator/diagnosis/speed/shortfalls.h"

namespace shakedown {
namespace {

using Id = SlowReason::Id;

// docs/speeds.md states these.
constexpr double kLowestShareOfDefault = 0.7;
constexpr double kLowestShareOfPeers = 0.9;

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

}  // namespace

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
