#include "coordinator/diagnosis/speed/reasons.h"

#include <fmt/format.h>

#include "coordinator/diagnosis/speed/meter.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using Id = SlowReason::Id;

constexpr double kFullPowerLimit = 0.98;
constexpr double kFullMemoryClock = 0.9;  // A GeForce computes a step below its highest.
constexpr double kThrottledShareOfSamples = 0.1;

bool was_often(const pb::GpuHealth& health, const char* reason) {
  const auto found = health.throttled().find(reason);
  return found != health.throttled().end() &&
         found->second >= std::max(1.0, kThrottledShareOfSamples * health.samples());
}

std::string power_limit(const pb::GpuHealth& health) {
  if (!health.has_limit_watts() ||
      health.limit_watts() >= kFullPowerLimit * health.default_limit_watts())
    return "";
  return fmt::format("The power limit is {:.0f} W, and its default is {:.0f} W.",
                     health.limit_watts(), health.default_limit_watts());
}

std::string heat(const pb::GpuHealth& health) {
  if (was_often(health, kSoftwareThermal) || was_often(health, kHardwareThermal))
    return fmt::format("Heat lowered the clock, at up to {} °C.", health.max_celsius());
  return was_often(health, kPowerBrake) || was_often(health, kHardwareSlowdown)
             ? "The power brake or the hardware's slowdown lowered the clock."
             : "";
}

// A power limit lets the clock rise whenever the load is light, and a lock does not.
std::string locked_clocks(const pb::DeviceInfo& gpu) {
  const pb::GpuHealth& health = gpu.health();
  const pb::GpuLimits& limits = gpu.limits();
  if (!health.has_min_sm_mhz()) return "";
  if (health.has_max_memory_mhz() &&
      health.max_memory_mhz() < kFullMemoryClock * limits.memory_mhz())
    return fmt::format("The memory clock stayed at {} of {} MHz, as if it were locked.",
                       health.max_memory_mhz(), limits.memory_mhz());
  const double lowest = gpu_models().shares().lowest_healthy_clock() * limits.sm_mhz();
  if (health.max_sm_mhz() >= lowest ||
      (was_often(health, "power_cap") && !was_often(health, "application_clocks")))
    return "";
  return fmt::format("The SM clock stayed at {} of {} MHz or below, as if it were locked.",
                     health.max_sm_mhz(), limits.sm_mhz());
}

std::string narrow_bridge(const Topology::Gpu& gpu) {
  for (const pb::PciLink& bridge : gpu.info.topology().pci().bridges()) {
    if (bridge.width() > 0 && bridge.width() < bridge.max_width() &&
        pcie_gbps(bridge.max_generation(), bridge.width()) < gpu.pcie_gbps)
      return fmt::format("The PCIe bridge {} above the GPU has {} of {} lanes.", bridge.address(),
                         bridge.width(), bridge.max_width());
  }
  return "";
}

std::string acs(const pb::PciDevice& gpu) {
  // At a root port, traffic has reached the CPU in any case.
  for (int i = 1; i < gpu.bridges_size(); ++i) {
    if (gpu.bridges(i).acs_redirects())
      return fmt::format("ACS is on in the PCIe switch {}, so traffic goes by way of the CPU.",
                         gpu.bridges(i).address());
  }
  return "";
}

std::vector<Id> candidates_in(Area area) {
  switch (area) {
    case Area::device: return {Id::other_processes, Id::power_limit, Id::heat, Id::locked_clocks};
    case Area::host_link: return {Id::other_processes, Id::pcie_link};
    case Area::peer_links:
      return {Id::other_processes, Id::no_imex, Id::no_peer_access, Id::acs, Id::locked_clocks};
    case Area::network: break;
  }
  return {Id::sockets, Id::no_gpudirect, Id::acs, Id::no_peer_access, Id::other_processes};
}

}  // namespace

Area area_between(const Members& members, const Topology& topology) {
  const bool one_host =
      std::ranges::count(members, members[0].host, &Member::host) == std::ssize(members);
  return one_host || topology.share_a_clique(members) ? Area::peer_links : Area::network;
}

Area area_of(const pb::Measurement& measurement, const Members& of, const Topology& topology) {
  const std::string& metric = measurement.metric();
  if (metric == kToDeviceGbps || metric == kToHostGbps) return Area::host_link;
  if (metric != kBusGbps && metric != kLinkGbps && metric != kToPeerGbps) return Area::device;
  return area_between(of, topology);
}

const char* SlowReason::action() const {
  switch (id) {
    case Id::other_processes: return "End the other processes, and run again.";
    case Id::power_limit:
      return "Restore the limit with nvidia-smi -pl. If it is lower on purpose, say what speed you "
             "accept with --min, as in --min gemm.tflops=400.";
    case Id::heat: return "Check the cooling and the power supply.";
    case Id::locked_clocks: return "Unlock the clocks with nvidia-smi -rgc, -rmc and -rac.";
    case Id::pcie_link: return "Check how the riser and the GPU board are seated.";
    case Id::sockets:
      return "Check NCCL_IB_DISABLE, NCCL_NET and NCCL_IB_HCA, that the ports are up, that "
             "libibverbs (for EFA, aws-ofi-nccl) is installed, and that the job can open "
             "/dev/infiniband. To use sockets on purpose, give --set nccl.NCCL_IB_DISABLE=1.";
    case Id::no_imex:
      return "Start nvidia-imex, give the job an IMEX channel, and check NCCL_MNNVL_ENABLE and "
             "NCCL_CUMEM_ENABLE.";
    case Id::no_peer_access:
      return "Check NCCL_P2P_DISABLE and NCCL_P2P_LEVEL, that the fabric manager runs, and that "
             "each task can see all the GPUs of its host.";
    case Id::no_gpudirect:
      return "Load nvidia-peermem, or use a kernel and a driver with DMA-BUF. Check "
             "NCCL_NET_GDR_LEVEL, and in a virtual machine NCCL_TOPO_FILE.";
    case Id::acs: break;
  }
  return "Turn ACS off in the BIOS or with setpci. In a virtual machine, turn ATS on instead.";
}

std::optional<SlowReason> SlowReasons::find(Area area, const Members& members) const {
  for (const Id id : candidates_in(area)) {
    if (id == Id::no_imex && by_host(members).size() == 1) continue;
    if (std::optional<SlowReason> reason = test(id, members)) return reason;
  }
  return std::nullopt;
}

std::optional<SlowReason> SlowReasons::test(Id id, const Members& members) const {
  SlowReason reason{id};
  for (const Member& member : members) {
    const std::string text = describe(id, member);
    if (text.empty()) continue;
    if (reason.members.empty()) reason.text = text;
    reason.members.push_back(member);
  }
  return reason.members.empty() ? std::nullopt : std::optional(reason);
}

std::string SlowReasons::describe(Id id, const Member& member) const {
  const Hardware::Gpu& now = hardware_.devices().at(member.device);
  const Topology::Gpu& gpu = topology_.gpu(member);
  const auto found = connections_.find(member.id);
  const auto& transports =
      (found == connections_.end() ? pb::Finished::default_instance() : found->second).transports();
  const auto used = [&](const char* transport) { return contains(transports, transport); };
  const bool used_network = std::ranges::any_of(
      transports, [](const std::string& name) { return name.starts_with(kNetworkPrefix); });
  const auto when = [](bool holds, const char* text) { return holds ? text : ""; };
  switch (id) {
    case Id::other_processes: return when(!now.processes.empty(), "Other processes use the GPU.");
    case Id::power_limit: return power_limit(now.info.health());
    case Id::heat: return heat(now.info.health());
    case Id::locked_clocks: return locked_clocks(now.info);
    case Id::pcie_link: return narrow_bridge(gpu);
    case Id::sockets: return when(used(kSockets), "NCCL used sockets, and not RDMA.");
    case Id::no_imex:
      return when(
          !gpu.info.topology().clique().empty() && used_network && !used(kNvLinkBetweenHosts),
          "NCCL used the network between hosts that NVLink joins.");
    case Id::no_peer_access:
      return when(gpu.links_to_switches > 0 && used(kSharedMemory) && !used(kPeerToPeer),
                  "NCCL used the host's memory, and not NVLink.");
    case Id::no_gpudirect:
      return when(gpu.has_gpudirect() && used_network && !used(kSockets) && !used(kGpuDirect),
                  "GPUDirect RDMA is off, so the network's data goes through the host's memory.");
    case Id::acs: break;
  }
  return acs(gpu.info.topology().pci());
}

void explain_by(pb::Finding& finding, const SlowReason& reason) {
  finding.set_explanation(reason.text);
  finding.set_action(reason.action());
  if (!reason.is_a_setting()) return;
  finding.set_cause(F::ENVIRONMENT);
  finding.set_disposition(F::FIX_CONFIG);
}

}  // namespace shakedown
