#include "coordinator/diagnosis/hardware/nvlink_wiring.h"

#include <algorithm>

#include "base/ranges.h"

namespace shakedown {
namespace {

using Peer = pb::GpuTopology::NvLinkPeer;

int links_up(const GpuView& gpu) {
  return static_cast<int>(links_in_state(gpu.health().before(), true).count());
}

// An older driver gives the far end's address, but not its kind.
bool leads_to_a_gpu(const HostView& host, const GpuView& gpu) {
  return std::ranges::any_of(gpu.info().topology().nvlinks(), [&](const Peer& peer) {
    if (peer.kind() != Peer::UNKNOWN) return peer.kind() != Peer::SWITCH;
    return contains(host.like_gpus, peer.pci(),
                    [](const pb::PciDevice* other) { return other->link().address(); });
  });
}

bool has_switches(const HostView& host) {
  return std::ranges::any_of(host.gpus, [](const GpuView& gpu) {
    return contains(gpu.info().topology().nvlinks(), Peer::SWITCH, &Peer::kind);
  });
}

// A share of a board has only the links within it, or none.
bool needs_all_links(const HostView& host, const GpuView& gpu) {
  const auto is_full = [&](const GpuView& other) {
    return other.model == gpu.model && std::cmp_equal(links_up(other), gpu.model->nvlinks());
  };
  return std::max(host.like_gpus.size(), host.gpus.size()) >= gpu.model->board_gpus() ||
         has_switches(host) || std::ranges::any_of(host.gpus, is_full);
}

}  // namespace

NvlinkSet links_in_state(const pb::GpuCounters& counters, bool up) {
  NvlinkSet links;
  for (const pb::GpuCounters::NvLink& link : counters.nvlinks()) {
    if (link.up() == up && link.link() < links.size()) links.set(link.link());
  }
  return links;
}

bool is_wired_directly(const HostView& host, const GpuView& gpu) {
  if (!gpu.info().topology().nvlinks().empty()) return leads_to_a_gpu(host, gpu);
  return std::ranges::any_of(host.gpus,
                             [&](const GpuView& other) { return leads_to_a_gpu(host, other); });
}

NvlinkWiring::NvlinkWiring(const HostViews& hosts) {
  for (const HostView& host : hosts) {
    for (const GpuView& gpu : host.gpus) {
      LinksOfModel& model = models_[gpu.info().model()];
      const NvlinkSet up = links_in_state(gpu.health().before(), true);
      if (up.any()) model.counts.add(static_cast<double>(up.count()));
      if (up.count() > model.best.count()) model.best = up;
    }
  }
}

int NvlinkWiring::expected_links(const HostView& host, const GpuView& gpu) const {
  const bool is_direct = is_wired_directly(host, gpu);
  // MIG turns a GPU's links off, and so the ends that lead to it.
  if (gpu.health().before().nvlinks().empty() || gpu.is_sliced() || gpu.state->is_virtual ||
      (is_direct && std::ranges::any_of(host.gpus, &GpuView::is_sliced)))
    return 0;
  const int up = links_up(gpu);
  if (gpu.is_on_a_board())
    return needs_all_links(host, gpu) ? static_cast<int>(gpu.model->nvlinks()) : 0;
  if (gpu.model != nullptr && gpu.model->wiring() == pb::GpuModel::BRIDGE)
    return up > 0 ? static_cast<int>(gpu.model->nvlinks()) : 0;
  const Peers& peers = models_.at(gpu.info().model()).counts;
  const bool is_short =
      up == 0 ? has_switches(host) : !is_direct || 2 * peers.above(up) > peers.size();
  return is_short ? static_cast<int>(peers.best()) : 0;
}

NvlinkSet NvlinkWiring::usual_links(const GpuView& gpu) const {
  return models_.at(gpu.info().model()).best;
}

}  // namespace shakedown
