// NVLinks that are down, the fabric's own complaints, and the part that explains them.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/diagnosis/hardware/nvlink_wiring.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

using F = pb::Finding;
using Peer = pb::GpuTopology::NvLinkPeer;

struct Trouble {
  const SurveyedGpu* gpu;
  NvlinkSet down;  // Empty if it is not known which.
  std::vector<std::string> complaints;
};

Symptom broken(const std::string& what) {
  return {F::NVLINK, F::ERROR, F::RESET, what, kServiceNvlink};
}

// By NVML's numbers. A GPU without switches can wait for ever for its fabric.
void add_complaints(const pb::GpuCounters::Fabric& fabric, bool has_links, Trouble& trouble) {
  constexpr std::uint32_t kNotStarted = 1;
  constexpr std::uint32_t kCompleted = 3;
  constexpr std::uint32_t kNotSupported = 3;
  constexpr std::array kFlags = {"has degraded bandwidth", "is recovering a route",
                                 "has an unhealthy route", "is recovering from a time-out"};
  const auto add = [&](const std::string& what) {
    trouble.complaints.push_back("the NVLink fabric " + what);
  };
  if (has_links && fabric.state() >= kNotStarted && fabric.state() < kCompleted)
    add("is not ready; check the fabric manager");
  if (fabric.state() != kCompleted || fabric.status() == kNotSupported) return;
  if (fabric.status() != 0) add(fmt::format("refused the GPU, with status {}", fabric.status()));
  for (std::size_t flag = 0; flag < kFlags.size(); ++flag) {
    if ((fabric.health_mask() >> 2 * flag & 3) == 1) add(kFlags.at(flag));
  }
  if ((fabric.health_mask() >> 8 & 0xf) > 1) add("is configured wrongly");
}

Trouble find_trouble(const SurveyedHost& host, const SurveyedGpu& gpu, const NvlinkWiring& wiring) {
  const NvlinkSet up = links_in_state(gpu.health().before(), true);
  Trouble trouble{&gpu, up & links_in_state(gpu.health().after(), false)};
  if (trouble.down.any())
    trouble.complaints.push_back(counted(static_cast<int>(trouble.down.count()), "NVLink") +
                                 " went down in the run");
  const int expected = wiring.expected_links(host, gpu);
  if (const int lacking = expected - static_cast<int>(up.count()); lacking > 0) {
    NvlinkSet down = links_in_state(gpu.health().before(), false);
    if (std::cmp_greater(down.count(), lacking)) down &= wiring.usual_links(gpu);
    if (std::cmp_less_equal(down.count(), lacking)) trouble.down |= down;
    trouble.complaints.push_back(fmt::format("{} of {} NVLinks are up", up.count(), expected));
  }
  if (!gpu.is_sliced()) add_complaints(gpu.latest().fabric(), up.any(), trouble);
  return trouble;
}

SymptomPlace spot_of_links(const Trouble& trouble) {
  constexpr std::size_t kMostNamed = 6;
  SymptomPlace spot = spot_of(*trouble.gpu);
  if (trouble.down.none() || trouble.down.count() > kMostNamed) return spot;
  const std::string gpu = std::exchange(spot.parts, {}).front();
  for (std::size_t link = 0; link < trouble.down.size(); ++link) {
    if (trouble.down[link]) spot.parts.push_back(fmt::format("{} NVLink {}", gpu, link));
  }
  return spot;
}

// Those of the host, or of a like one that has more, to which no link leads any longer.
std::set<std::string> silent_switches(const SurveyedHost& host, const SurveyedHost& fullest) {
  std::set<std::string> silent;
  for (const SurveyedHost* one : {&host, &fullest}) {
    std::set<std::string> listed;
    for (const pb::PciDevice& nvswitch : one->result->topology().nvswitches())
      listed.insert(nvswitch.link().address());
    if (std::ranges::includes(listed, silent)) silent = listed;
  }
  const std::size_t all = silent.size();
  for (const SurveyedGpu& gpu : host.gpus) {
    const NvlinkSet down = links_in_state(gpu.health().after(), false);
    for (const Peer& peer : gpu.info().topology().nvlinks()) {
      if (peer.link() < down.size() && !down[peer.link()]) silent.erase(peer.pci());
    }
  }
  // If all seem silent, their addresses are hidden or the fault is not one switch's.
  return silent.size() == all ? std::set<std::string>() : silent;
}

// Returns whether the switches explain the trouble, as they do if every GPU has it.
bool blame_switches(const SurveyedHost& host, const SurveyedHost& fullest,
                    const std::vector<Trouble>& troubles, Symptoms& symptoms) {
  if (troubles.size() < host.gpus.size()) return false;
  std::set<std::string> silent = silent_switches(host, fullest);
  if (silent.empty() && host.gpus.size() == 1) return false;
  if (silent.empty()) silent.insert("");
  // The trays of a rack share their switches.
  const std::string& clique = host.gpus.front().info().topology().clique();
  for (const std::string& address : silent) {
    SymptomPlace spot = spot_of_nvswitch(host, address);
    if (!clique.empty()) spot.key = "rack " + clique;
    if (!address.empty()) symptoms.add(spot, broken("no NVLink to NVSwitch " + address + " is up"));
    for (const Trouble& trouble : troubles) {
      symptoms.join_nvlinks(*trouble.gpu, spot.key, true);
      for (const std::string& complaint : trouble.complaints)
        symptoms.add(spot, broken(fmt::format("on every GPU, {}", complaint)));
    }
  }
  return true;
}

void judge_host(const SurveyedHost& host, const SurveyedHost& fullest, const NvlinkWiring& wiring,
                Symptoms& symptoms) {
  std::vector<Trouble> switched;
  std::vector<Trouble> direct;
  for (const SurveyedGpu& gpu : host.gpus) {
    const bool is_direct = is_wired_directly(host, gpu) ||
                           (gpu.model != nullptr && gpu.model->wiring() == pb::GpuModel::MESH &&
                            host.result->topology().nvswitches().empty());
    // Both ends of a link see its fault.
    if (is_direct) symptoms.join_nvlinks(gpu, host.name + " NVLinks");
    if (Trouble trouble = find_trouble(host, gpu, wiring); !trouble.complaints.empty())
      (is_direct ? direct : switched).push_back(std::move(trouble));
  }
  const auto blame_links = [&](const std::vector<Trouble>& troubles, Symptom::Follows follows) {
    for (const Trouble& trouble : troubles) {
      for (const std::string& complaint : trouble.complaints) {
        Symptom symptom =
            broken(fmt::format("on GPU {}, {}", trouble.gpu->info().index(), complaint));
        symptom.follows = follows;
        symptoms.add(spot_of_links(trouble), symptom);
      }
    }
  };
  blame_links(direct, Symptom::Follows::a_lost_gpu);
  if (!switched.empty() && !blame_switches(host, fullest, switched, symptoms))
    blame_links(switched, Symptom::Follows::nothing);
  for (const pb::PciDevice& nvswitch : host.result->topology().nvswitches()) {
    const std::string& address = nvswitch.link().address();
    if (nvswitch.unreachable())
      symptoms.add(spot_of_nvswitch(host, address),
                   broken("NVSwitch " + address + " does not answer on the bus"));
  }
}

}  // namespace

void judge_nvlink_states(const Survey& survey, Symptoms& symptoms) {
  const NvlinkWiring wiring(survey);
  const auto switches = [](const SurveyedHost& host) {
    return host.result->topology().nvswitches_size();
  };
  std::map<std::string, const SurveyedHost*> fullest;
  for (const SurveyedHost& host : survey) {
    const SurveyedHost*& best = fullest.try_emplace(host.model(), &host).first->second;
    if (switches(host) > switches(*best)) best = &host;
  }
  for (const SurveyedHost& host : survey)
    judge_host(host, *fullest[host.model()], wiring, symptoms);
}

}  // namespace shakedown
