// The PCIe links between the GPUs and the CPU.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kFullWidth = 16;
constexpr std::uint32_t kHalfWidth = 8;

struct LikeLinks {
  Peers widths;
  Peers generations;
};

Symptom degraded(const std::string& what, F::Severity severity = F::ERROR) {
  return {F::PCIE, severity, F::RETEST, what, kCheckTheSlot};
}

// Beside a Grace CPU the data goes by NVLink-C2C, and a vGPU's link is not its own.
bool has_own_link(const GpuView& gpu) {
  const std::string& name = gpu.info().model();
  if (gpu.state->is_virtual) return false;
  return gpu.model != nullptr ? gpu.model->cpu_link_gbps() == 0
                              : !name.starts_with("NVIDIA GB") && !name.starts_with("NVIDIA GH");
}

// Null if a hypervisor hides it, or has made one up, which is 32 lanes wide.
const pb::PciLink* slot_of(const GpuView& gpu) {
  if (gpu.pci().bridges().empty()) return nullptr;
  const pb::PciLink& slot = *gpu.pci().bridges().rbegin();
  return slot.has_max_generation() && slot.has_max_width() && slot.max_width() <= kFullWidth
             ? &slot
             : nullptr;
}

void judge_width(const GpuView& gpu, const Peers& peers, const RunState& run, Symptoms& symptoms) {
  const std::uint32_t width = gpu.health().pcie_width();
  std::uint32_t most = gpu.health().before().pcie_max_width();
  if (const pb::PciLink* slot = slot_of(gpu)) most = std::min(most, slot->max_width());
  if (gpu.is_on_a_board()) most = kFullWidth;
  if (width == 0 || width >= most) return;
  const std::string what =
      fmt::format("the PCIe link has {} of {} lanes{}", width, most, under_load(run));
  const std::uint32_t designed =
      gpu.model != nullptr ? gpu.model->narrowest_pcie_width() : kHalfWidth;
  if (designed == 0 || width < designed || peers.most_beat(width)) {
    symptoms.add(at_gpu(gpu), degraded(what));
  } else if (gpu.model == nullptr) {
    symptoms.add(at_gpu(gpu), degraded(what + ", which may be by design", F::WARNING));
  }
}

void judge_generation(const GpuView& gpu, const Peers& peers, const RunState& run,
                      Symptoms& symptoms) {
  const std::uint32_t generation = gpu.health().pcie_generation();
  const pb::PciLink* slot = slot_of(gpu);
  std::uint32_t most = gpu.health().before().pcie_max_generation();
  if (slot != nullptr) most = std::min(most, slot->max_generation());
  // A BIOS can hold a slot back, and then the maximum is lower too.
  if (gpu.is_on_a_board() && peers.most_beat(generation))
    most = static_cast<std::uint32_t>(peers.best());
  if (generation == 0 || generation >= most) return;
  // Where the slot is hidden, NVML gives the maximum of the card alone.
  if (slot == nullptr && !gpu.is_on_a_board() && !peers.most_beat(generation)) {
    return symptoms.add_gap(
        gpu.info().host(),
        fmt::format("PCIe at generation {} of {}: the slot's generation is hidden", generation,
                    most));
  }
  symptoms.add(at_gpu(gpu), degraded(fmt::format("the PCIe link runs at generation {} of {}{}",
                                                 generation, most, under_load(run))));
}

void judge_own_link(const GpuView& gpu, const LikeLinks& peers, const RunState& run,
                    Symptoms& symptoms) {
  const pb::GpuHealth& health = gpu.health();
  // A check's few samples may be those of a GPU that is waking up or falling asleep.
  const std::uint32_t at_the_end = run.is_check ? std::max(1U, health.samples()) : 1;
  if (gpu.state->pcie_samples >= (run.is_over ? at_the_end : kSettledPcieSamples)) {
    judge_width(gpu, peers.widths, run, symptoms);
    judge_generation(gpu, peers.generations, run, symptoms);
  } else if (health.before().has_pcie_max_width()) {
    symptoms.add_gap(gpu.info().host(),
                     "PCIe width and generation: no sample was taken under load");
  }
  if (const auto& fallen = gpu.state->fallen_pcie) {
    symptoms.add(at_gpu(gpu), degraded(fmt::format(
                                  "the PCIe link fell from generation {} x{} to {} x{} in the run",
                                  health.pcie_generation(), health.pcie_width(),
                                  fallen->pcie_generation(), fallen->pcie_width())));
  }
}

// Calls `visit` with both ends of each link that leads down to a PCIe switch, and a name that is
// equal for like ones.
template <class Visit>
void for_each_uplink(const GpuView& gpu, const Visit& visit) {
  const auto& bridges = gpu.pci().bridges();
  for (int at = 0; at + 1 < bridges.size(); at += 2) {
    if (bridges[at].has_width() && bridges[at].has_generation())
      visit(bridges[at], bridges[at + 1],
            fmt::format("{} {}/{}", gpu.info().model(), at, bridges.size()));
  }
}

// A board may wire fewer lanes than both ends have, so only like links can tell.
void judge_uplinks(const GpuView& gpu, const std::map<std::string, LikeLinks>& like,
                   Symptoms& symptoms) {
  for_each_uplink(
      gpu, [&](const pb::PciLink& upper, const pb::PciLink& lower, const std::string& name) {
        const LikeLinks& peers = like.at(name);
        if ((upper.width() < std::min(upper.max_width(), lower.max_width()) &&
             peers.widths.most_beat(upper.width())) ||
            (upper.generation() < std::min(upper.max_generation(), lower.max_generation()) &&
             peers.generations.most_beat(upper.generation()))) {
          symptoms.add(
              at_bridge(gpu, lower.address()),
              degraded(fmt::format("the link to PCIe switch {} is at generation {} x{}, and most "
                                   "similar links are faster",
                                   lower.address(), upper.generation(), upper.width())));
        }
      });
}

void judge_replays(const GpuView& gpu, Symptoms& symptoms) {
  const pb::GpuCounters& before = gpu.health().before();
  const auto replays =
      rise(before.has_pcie_replays(), before.pcie_replays(), gpu.health().after().pcie_replays());
  if (replays >= kManyCorrected)
    symptoms.add(at_gpu(gpu),
                 degraded(counted(replays, "PCIe replay") + " in the run", F::WARNING));
}

}  // namespace

void health_rules::pcie(const HealthContext& context, Symptoms& symptoms) {
  std::map<std::string, LikeLinks> like;
  for (const GpuView& gpu : context.gpus()) {
    // One that has no sample yet counts as no better.
    LikeLinks& own = like[gpu.info().model()];
    own.widths.add(gpu.health().pcie_width());
    own.generations.add(gpu.health().pcie_generation());
    for_each_uplink(
        gpu, [&](const pb::PciLink& upper, const pb::PciLink& /*lower*/, const std::string& name) {
          like[name].widths.add(upper.width());
          like[name].generations.add(upper.generation());
        });
  }
  for (const GpuView& gpu : context.gpus()) {
    judge_replays(gpu, symptoms);
    if (!has_own_link(gpu)) continue;
    judge_own_link(gpu, like.at(gpu.info().model()), context.run, symptoms);
    judge_uplinks(gpu, like, symptoms);
  }
}

}  // namespace shakedown
