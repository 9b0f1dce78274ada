// NVLinks that are down, the fabric's own complaints, and the part that explains them.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/diagnosis/hardware/nvlink_wiring.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

using Peer = pb::GpuTopology::NvLinkPeer;

struct NvlinkFault {
  const GpuView* gpu;
  NvlinkSet down;  // Empty if it is not known which.
  std::vector<std::string> problems;
};

Symptom broken(const std::string& what) {
  return {F::NVLINK, F::ERROR, F::RESET, what, kServiceNvlink};
}

// By NVML's numbers.
constexpr std::uint32_t kFabricNotStarted = 1;
constexpr std::uint32_t kFabricCompleted = 3;

bool is_waiting(const pb::GpuCounters::Fabric& fabric) {
  return fabric.state() >= kFabricNotStarted && fabric.state() < kFabricCompleted;
}

// A check also comes while the host boots, or while the fabric manager is upgraded. Before Hopper,
// that program trains the links, and NVML has no state of the fabric.
bool lacks_its_fabric_manager(const HostView& host) {
  const bool has_switches = !host.result->topology().nvswitches().empty();
  return !host.gpus.empty() && std::ranges::all_of(host.gpus, [&](const GpuView& gpu) {
    const pb::GpuCounters& counters = gpu.latest();
    const bool has_links = links_in_state(counters, true).any();
    if (counters.has_fabric()) return is_waiting(counters.fabric()) && (has_links || has_switches);
    return has_switches && !has_links && !counters.nvlinks().empty() && !gpu.is_sliced();
  });
}

// A GPU without switches can wait for ever for its fabric.
void add_fabric_problems(const pb::GpuCounters::Fabric& fabric, bool has_links,
                         NvlinkFault& fault) {
  constexpr std::uint32_t kNotSupported = 3;
  constexpr std::array kFlags = {"has degraded bandwidth", "is recovering a route",
                                 "has an unhealthy route", "is recovering from a time-out"};
  const auto add = [&](const std::string& what) {
    fault.problems.push_back("the NVLink fabric " + what);
  };
  if (has_links && is_waiting(fabric)) add("is not ready; check the fabric manager");
  if (fabric.state() != kFabricCompleted || fabric.status() == kNotSupported) return;
  if (fabric.status() != 0) add(fmt::format("refused the GPU, with status {}", fabric.status()));
  for (std::size_t flag = 0; flag < kFlags.size(); ++flag) {
    if ((fabric.health_mask() >> 2 * flag & 3) == 1) add(kFlags.at(flag));
  }
  if ((fabric.health_mask() >> 8 & 0xf) > 1) add("is configured wrongly");
}

NvlinkFault find_nvlink_fault(const HostView& host, const GpuView& gpu,
                              const NvlinkWiring& wiring) {
  const NvlinkSet up = links_in_state(gpu.health().before(), true);
  NvlinkFault fault{&gpu, up & links_in_state(gpu.health().after(), false)};
  if (fault.down.any())
    fault.problems.push_back(counted(static_cast<int>(fault.down.count()), "NVLink") +
                             " went down in the run");
  const int expected = wiring.expected_links(host, gpu);
  if (const int lacking = expected - static_cast<int>(up.count()); lacking > 0) {
    NvlinkSet down = links_in_state(gpu.health().before(), false);
    if (std::cmp_greater(down.count(), lacking)) down &= wiring.usual_links(gpu);
    if (std::cmp_less_equal(down.count(), lacking)) fault.down |= down;
    fault.problems.push_back(fmt::format("{} of {} NVLinks are up", up.count(), expected));
  }
  if (!gpu.is_sliced()) add_fabric_problems(gpu.latest().fabric(), up.any(), fault);
  return fault;
}

SymptomPlace at_links(const NvlinkFault& fault) {
  constexpr std::size_t kMostNamed = 6;
  SymptomPlace place = at_gpu(*fault.gpu);
  if (fault.down.none() || fault.down.count() > kMostNamed) return place;
  const std::string gpu = std::exchange(place.parts, {}).front();
  for (std::size_t link = 0; link < fault.down.size(); ++link) {
    if (fault.down[link]) place.parts.push_back(fmt::format("{} NVLink {}", gpu, link));
  }
  return place;
}

// Those of the host, or of a like one that has more, to which no link leads any longer.
std::set<std::string> silent_switches(const HostView& host, const HostView& fullest) {
  std::set<std::string> silent;
  for (const HostView* one : {&host, &fullest}) {
    std::set<std::string> listed;
    for (const pb::PciDevice& nvswitch : one->result->topology().nvswitches())
      listed.insert(nvswitch.link().address());
    if (std::ranges::includes(listed, silent)) silent = listed;
  }
  const std::size_t all = silent.size();
  for (const GpuView& gpu : host.gpus) {
    const NvlinkSet down = links_in_state(gpu.health().after(), false);
    for (const Peer& peer : gpu.info().topology().nvlinks()) {
      if (peer.link() < down.size() && !down[peer.link()]) silent.erase(peer.pci());
    }
  }
  // If all seem silent, their addresses are hidden or the fault is not one switch's.
  return silent.size() == all ? std::set<std::string>() : silent;
}

// Returns whether the switches explain the trouble, as they do if every GPU has it.
bool blame_switches(const HostView& host, const HostView& fullest,
                    const std::vector<NvlinkFault>& faults, Symptoms& symptoms) {
  if (faults.size() < host.gpus.size()) return false;
  std::set<std::string> silent = silent_switches(host, fullest);
  if (silent.empty() && host.gpus.size() == 1) return false;
  if (silent.empty()) silent.insert("");
  // The trays of a rack share their switches.
  const std::string& clique = host.gpus.front().info().topology().clique();
  for (const std::string& address : silent) {
    SymptomPlace place = at_nvswitch(host, address);
    if (!clique.empty()) place.key = "rack " + clique;
    if (!address.empty())
      symptoms.add(place, broken("no NVLink to NVSwitch " + address + " is up"));
    for (const NvlinkFault& fault : faults) {
      symptoms.join_nvlinks(*fault.gpu, place.key, true);
      for (const std::string& problem : fault.problems)
        symptoms.add(place, broken(fmt::format("on every GPU, {}", problem)));
    }
  }
  return true;
}

void judge_nvlinks(const HostView& host, const HostView& fullest, const NvlinkWiring& wiring,
                   Symptoms& symptoms) {
  std::vector<NvlinkFault> switched;
  std::vector<NvlinkFault> direct;
  for (const GpuView& gpu : host.gpus) {
    const bool is_direct = is_wired_directly(host, gpu) ||
                           (gpu.model != nullptr && gpu.model->wiring() == pb::GpuModel::MESH &&
                            host.result->topology().nvswitches().empty());
    // Both ends of a link see its fault.
    if (is_direct) symptoms.join_nvlinks(gpu, host.name + " NVLinks");
    if (NvlinkFault fault = find_nvlink_fault(host, gpu, wiring); !fault.problems.empty())
      (is_direct ? direct : switched).push_back(std::move(fault));
  }
  const auto blame_links = [&](const std::vector<NvlinkFault>& faults, Symptom::Follows follows) {
    for (const NvlinkFault& fault : faults) {
      for (const std::string& problem : fault.problems) {
        Symptom symptom = broken(fmt::format("on GPU {}, {}", fault.gpu->info().index(), problem));
        symptom.follows = follows;
        symptoms.add(at_links(fault), symptom);
      }
    }
  };
  blame_links(direct, Symptom::Follows::a_lost_gpu);
  if (!switched.empty() && !blame_switches(host, fullest, switched, symptoms))
    blame_links(switched, Symptom::Follows::nothing);
}

void judge_nvswitches(const HostView& host, Symptoms& symptoms) {
  for (const pb::PciDevice& nvswitch : host.result->topology().nvswitches()) {
    const std::string& address = nvswitch.link().address();
    if (nvswitch.unreachable())
      symptoms.add(at_nvswitch(host, address),
                   broken("NVSwitch " + address + " does not answer on the bus"));
  }
}

}  // namespace

void health_rules::nvlink_states(const HealthContext& context, Symptoms& symptoms) {
  const NvlinkWiring wiring(context.hosts);
  const auto switches = [](const HostView& host) {
    return host.result->topology().nvswitches_size();
  };
  std::map<std::string, const HostView*> fullest;
  for (const HostView& host : context.hosts) {
    const HostView*& best = fullest.try_emplace(host.model(), &host).first->second;
    if (switches(host) > switches(*best)) best = &host;
  }
  for (const HostView& host : context.hosts) {
    if (context.run.is_check && lacks_its_fabric_manager(host)) {
      symptoms.add({"fabric manager", host.name},
                   {F::CONFIGURATION, F::ERROR, F::FIX_CONFIG,
                    "the NVLink fabric has not been set up on any GPU",
                    "Start nvidia-fabricmanager. If it fails, its log names the part."});
    } else {
      judge_nvlinks(host, *fullest[host.model()], wiring, symptoms);
    }
    judge_nvswitches(host, symptoms);
  }
}

}  // namespace shakedown
