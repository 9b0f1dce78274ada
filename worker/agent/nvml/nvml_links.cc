// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#include <algorithm>

#include "worker/agent/nvml/nvml_device.h"

namespace shakedown {
namespace {

using Peer = pb::GpuTopology::NvLinkPeer;

constexpr unsigned kMostLinks = 36;

struct FabricPlace {
  std::array<unsigned char, 16> cluster;
  unsigned status;
  unsigned clique;
  unsigned char state;
};

struct FabricInfo {
  unsigned version;
  FabricPlace place;
  unsigned health_mask;
};

// Of version 0 if the driver has no health mask.
std::optional<FabricInfo> read_fabric(NvmlDevice& gpu) {
  FabricInfo info{};
  if (gpu.fill("nvmlDeviceGetGpuFabricInfoV", 2, info) == NVML_SUCCESS) return info;
  info = {};
  const nvmlReturn_t status =
      gpu.call<nvmlReturn_t(nvmlDevice_t, void*)>("nvmlDeviceGetGpuFabricInfo", &info.place);
  return gpu.has("NVLink fabric", status) ? std::optional(info) : std::nullopt;
}

void read_pcie(NvmlDevice& gpu, pb::GpuCounters& counters) {
  unsigned value = 0;
  if (gpu.succeeded("PCIe width", NVML(gpu, nvmlDeviceGetCurrPcieLinkWidth, &value)))
    counters.set_pcie_width(value);
  if (gpu.succeeded("PCIe width", NVML(gpu, nvmlDeviceGetMaxPcieLinkWidth, &value)))
    counters.set_pcie_max_width(value);
  if (gpu.succeeded("PCIe generation", NVML(gpu, nvmlDeviceGetMaxPcieLinkGeneration, &value)))
    counters.set_pcie_max_generation(value);
  if (gpu.succeeded("PCIe replays", NVML(gpu, nvmlDeviceGetPcieReplayCounter, &value)))
    counters.set_pcie_replays(value);
}

// Each generation of NVLink has its counters in another place.
void read_nvlink_errors(NvmlDevice& gpu, pb::GpuCounters::NvLink& link) {
  constexpr unsigned kReplays = 161;
  constexpr unsigned kRecoveries = 162;
  constexpr unsigned kCrcErrors = 163;
  const auto [new_replays, new_recoveries, new_crc] =
      gpu.read_fields(link.link(), kReplays, kRecoveries, kCrcErrors);
  const auto or_older = [&](const NvmlField& field, nvmlNvLinkErrorCounter_t older) {
    unsigned long long value = 0;
    const bool read = !field.value && NVML(gpu, nvmlDeviceGetNvLinkErrorCounter, link.link(), older,
                                           &value) == NVML_SUCCESS;
    return read ? std::optional<std::uint64_t>(value) : field.value;
  };
  const auto crc = or_older(new_crc, NVML_NVLINK_ERROR_DL_CRC_FLIT);
  const auto replays = or_older(new_replays, NVML_NVLINK_ERROR_DL_REPLAY);
  const auto recoveries = or_older(new_recoveries, NVML_NVLINK_ERROR_DL_RECOVERY);
  if (crc && replays) link.set_corrected_errors(*crc + *replays);
  if (replays) link.set_replays(*replays);
  if (recoveries) link.set_recoveries(*recoveries);
  if (crc && replays && recoveries) return;

  constexpr unsigned kReceiveErrors = 208;
  constexpr unsigned kRecoveryEvents = 215;
  constexpr unsigned kEffectiveErrors = 219;
  constexpr unsigned kSymbolErrors = 221;
  const auto [events, received, effective, symbols] = gpu.read_fields(
      link.link(), kRecoveryEvents, kReceiveErrors, kEffectiveErrors, kSymbolErrors);
  if (events.value) link.set_recoveries(*events.value);
  for (const NvmlField& errors : {received, effective, symbols}) {
    if (gpu.succeeded("NVLink errors", errors.status))
      link.set_uncorrected_errors(link.uncorrected_errors() + errors.value.value_or(0));
  }
}

void read_nvlinks(NvmlDevice& gpu, pb::GpuCounters& counters) {
  nvmlReturn_t refusal = NVML_SUCCESS;
  for (unsigned index = 0; index < kMostLinks; ++index) {
    nvmlEnableState_t state{};
    if (const nvmlReturn_t status = NVML(gpu, nvmlDeviceGetNvLinkState, index, &state);
        status != NVML_SUCCESS) {
      if (refusal == NVML_SUCCESS) refusal = status;
      continue;
    }
    pb::GpuCounters::NvLink& link = *counters.add_nvlinks();
    link.set_link(index);
    link.set_up(state != NVML_FEATURE_DISABLED);
    if (link.up()) read_nvlink_errors(gpu, link);
  }
  // Most GPUs have fewer links than there are numbers.
  if (counters.nvlinks().empty()) gpu.succeeded("NVLink state and errors", refusal);
}

void read_peer(const NvmlDevice& gpu, Peer& peer) {
  nvmlIntNvLinkDeviceType_t type{};
  if (NVML(gpu, nvmlDeviceGetNvLinkRemoteDeviceType, peer.link(), &type) == NVML_SUCCESS) {
    peer.set_kind(type == NVML_NVLINK_DEVICE_TYPE_GPU      ? Peer::GPU
                  : type == NVML_NVLINK_DEVICE_TYPE_SWITCH ? Peer::SWITCH
                  : type == NVML_NVLINK_DEVICE_TYPE_IBMNPU ? Peer::CPU
                                                           : Peer::UNKNOWN);
  }
  // An end that is hidden from a virtual machine, or is in another tray, has an address of ones.
  nvmlPciInfo_t pci{};
  if (NVML(gpu, nvmlDeviceGetNvLinkRemotePciInfo_v2, peer.link(), &pci) == NVML_SUCCESS &&
      pci.device < 32 && (pci.domain | pci.bus | pci.device) != 0)
    peer.set_pci(address_of(pci));
}

}  // namespace

void read_link_health(NvmlDevice& gpu, pb::GpuCounters& counters) {
  read_pcie(gpu, counters);
  read_nvlinks(gpu, counters);
  const std::optional<FabricInfo> info = read_fabric(gpu);
  if (!info || info->place.state == 0) return;
  pb::GpuCounters::Fabric& fabric = *counters.mutable_fabric();
  fabric.set_state(info->place.state);
  fabric.set_status(info->place.status);
  if (info->version != 0) fabric.set_health_mask(info->health_mask);
}

void read_topology(NvmlDevice& gpu, const pb::GpuCounters& counters, pb::GpuTopology& topology) {
  nvmlPciInfo_t pci{};
  if (NVML(gpu, nvmlDeviceGetPciInfo_v3, &pci) == NVML_SUCCESS)
    topology.mutable_pci()->mutable_link()->set_address(address_of(pci));
  for (const pb::GpuCounters::NvLink& link : counters.nvlinks()) {
    if (!link.up()) continue;
    Peer& peer = *topology.add_nvlinks();
    peer.set_link(link.link());
    read_peer(gpu, peer);
  }
  // The GPUs of a board that is joined to no other have a cluster of zeros.
  const std::optional<FabricInfo> info = read_fabric(gpu);
  if (info && info->place.state != 0 && std::ranges::max(info->place.cluster) != 0)
    topology.set_clique(
        fmt::format("{:02x}.{}", fmt::join(info->place.cluster, ""), info->place.clique));
}

}  // namespace shakedown
