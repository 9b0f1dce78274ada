// GPUs that a host should have. The bus tells, and never what a job or a container may use.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

Symptom missing(const std::string& what) {
  return {F::GPU_LOST, F::ERROR, F::RESET, what,
          "Reboot the host. If the fault remains, have the GPU, its slot and its power checked."};
}

bool is_listed(const HostView& host, const std::string& address) {
  return std::ranges::any_of(host.result->topology().gpus(), [&](const pb::PciDevice& gpu) {
    return gpu.link().address() == address;
  });
}

// A virtual machine may have a share of a board, and some boards take six V100s.
bool is_by_design(const pb::GpuModel* model, int count) {
  return count == 1 || count == 2 || count == 4 ||
         (count == 6 && model != nullptr && model->wiring() == pb::GpuModel::MESH);
}

// The size of the board of which the host has only a part; 0 if there is no symptom of one.
int size_of_board(const HostView& host, int count) {
  constexpr int kFewestSwitchesOfABoard = 4;
  const GpuView& gpu = host.gpus.front();
  const int board = gpu.is_on_a_board() ? static_cast<int>(gpu.model->board_gpus()) : 0;
  if (host.like_gpus.empty()) return count == board - 1 ? board : 0;
  if (host.result->topology().nvswitches_size() >= kFewestSwitchesOfABoard)
    return (count + 7) / 8 * 8;
  if (board == 0 || is_by_design(gpu.model, count)) return 0;
  if (count > 3) return board;
  const auto& ends = gpu.info().topology().nvlinks();
  const bool is_wired_directly = std::ranges::count(ends, pb::GpuTopology::NvLinkPeer::GPU,
                                                    &pb::GpuTopology::NvLinkPeer::kind) > 0;
  return board == 4 || is_wired_directly ? 4 : 0;
}

// By the log, or by a like host that has the same addresses and more.
std::set<std::string> absent_addresses(const HostView& host, const HostView& fullest) {
  std::set<std::string> absent;
  for (const pb::KernelEvent& event : host.result->kernel_events()) {
    if (event.kind() == pb::KernelEvent::XID && event.code() == 79 &&
        host.gpu_at(event.pci()) == nullptr && !is_listed(host, event.pci()))
      absent.insert(event.pci());
  }
  if (!absent.empty() || host.like_gpus.empty()) return absent;
  for (const pb::PciDevice* gpu : fullest.like_gpus) {
    if (!is_listed(host, gpu->link().address())) absent.insert(gpu->link().address());
  }
  if (absent.size() + host.like_gpus.size() != fullest.like_gpus.size()) absent.clear();
  return absent;
}

void judge_count(const HostView& host, const Peers& peers, const HostView& fullest,
                 Symptoms& symptoms) {
  const int count = static_cast<int>(host.like_gpus.empty() ? host.result->topology().nvml_gpus()
                                                            : host.like_gpus.size());
  if (count == 0) return;
  std::string what;
  if (const int board = size_of_board(host, count); count < board) {
    what = fmt::format("the host has {} on a board made for {}", counted(count, "GPU"), board);
  } else if (!host.like_gpus.empty() && !is_by_design(host.gpus.front().model, count) &&
             peers.most_beat(count) && count >= 0.75 * peers.best()) {
    what = fmt::format("the host has {}, and most similar hosts have more", counted(count, "GPU"));
  } else {
    return;
  }
  std::set<std::string> absent = absent_addresses(host, fullest);
  if (absent.empty()) absent.insert("(missing)");
  for (const std::string& address : absent)
    symptoms.add(at_absent_gpu(host, address), missing(what));
}

void judge_listed(const HostView& host, const RunState& run, Symptoms& symptoms) {
  const pb::HostTopology& topology = host.result->topology();
  const auto bound = std::ranges::count(topology.gpus(), "nvidia", &pb::PciDevice::driver);
  const bool driver_has_all = topology.nvml_gpus() >= bound;
  int idle = 0;
  bool is_named = false;
  for (const pb::PciDevice& gpu : topology.gpus()) {
    const std::string& address = gpu.link().address();
    if (host.gpu_at(address) != nullptr) continue;
    const auto logs = [&](pb::KernelEvent::Kind kind, std::uint32_t code) {
      return std::ranges::any_of(host.result->kernel_events(), [&](const pb::KernelEvent& event) {
        return event.kind() == kind && event.code() == code && event.pci() == address;
      });
    };
    const bool is_unbound =
        gpu.driver().empty() && !host.gpus.empty() && contains(host.like_gpus, &gpu);
    if (gpu.unreachable() && gpu.driver() != "vfio-pci") {
      symptoms.add(at_absent_gpu(host, address), missing("the GPU does not answer on the bus"));
    } else if (is_unbound || (!driver_has_all && logs(pb::KernelEvent::INIT_FAILED, 0))) {
      symptoms.add(at_absent_gpu(host, address), missing("the driver has not started the GPU"));
    } else if (!logs(pb::KernelEvent::XID, 79)) {
      ++idle;
      continue;
    }
    is_named = true;
  }
  if (!is_named && idle > 0 && !host.gpus.empty() && topology.has_nvml_gpus() && !driver_has_all &&
      topology.device_files() >= bound) {
    const auto is_idle = [&](const pb::PciDevice& gpu) {
      return host.gpu_at(gpu.link().address()) == nullptr;
    };
    const std::string address =
        idle == 1 ? std::ranges::find_if(topology.gpus(), is_idle)->link().address() : "(missing)";
    symptoms.add(at_absent_gpu(host, address),
                 missing(fmt::format("the driver shows {} of the {} GPUs on the bus",
                                     topology.nvml_gpus(), bound)));
  } else if (idle > 0) {
    symptoms.add_gap(host.name, counted(idle, "GPU") + " on the host's bus: " +
                                    (run.is_check ? "not read by NVML" : "not in the run"));
  }
}

}  // namespace

void health_rules::missing_gpus(const HealthContext& context, Symptoms& symptoms) {
  std::map<std::string, Peers> counts;
  std::map<std::string, const HostView*> fullest;
  for (const HostView& host : context.hosts) {
    if (!host.like_gpus.empty())
      counts[host.model()].add(static_cast<double>(host.like_gpus.size()));
    const HostView*& best = fullest.try_emplace(host.model(), &host).first->second;
    if (host.like_gpus.size() > best->like_gpus.size()) best = &host;
  }
  for (const HostView& host : context.hosts) {
    judge_listed(host, context.run, symptoms);
    if (!host.gpus.empty())
      judge_count(host, counts[host.model()], *fullest[host.model()], symptoms);
  }
}

}  // namespace shakedown
