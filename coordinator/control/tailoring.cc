#include "coordinator/control/tailoring.h"

#include <fmt/format.h>

#include "coordinator/diagnosis/coverage.h"
#include "coordinator/diagnosis/groups.h"
#include "proto/mix.h"
#include "workloads/fit.h"

namespace shakedown {
namespace {

std::optional<std::uint64_t> least_memory(const Fleet& fleet, const Members& members) {
  std::optional<std::uint64_t> least;
  for (const Member& member : members) {
    const pb::DeviceInfo& device = fleet.hardware().devices().at(member.device).info;
    if (!device.has_memory_bytes()) continue;
    const std::uint64_t own = device.memory_bytes() / fleet.replica(member.id).beside_on_device;
    least = std::min(least.value_or(own), own);
  }
  return least;
}

std::string fingerprint(pb::Workload workload) {
  workload.clear_name();
  workload.clear_description();
  workload.clear_length();
  workload.clear_fit();
  return fmt::format("{:016x}", hash_text(workload.SerializeAsString()));
}

}  // namespace

std::optional<std::string> find_obstacle(const pb::Workload& workload, const Members& members,
                                         const Hardware& hardware) {
  if (workload.has_collective() && form_groups(workload.groups(), members).size() == members.size())
    return "it needs two replicas or more in a group";
  std::optional<std::string> lack;
  for (const Member& member : members) {
    lack = find_lack(workload, hardware.devices().at(member.device).info);
    if (!lack) return std::nullopt;
  }
  return "no GPU has " + lack.value_or("");
}

void tailor(RunRequest& request, const Fleet& fleet, Ledger& ledger) {
  const Members members = ledger.fit(fleet.members());
  if (members.empty()) return;
  auto& results = *ledger.report().mutable_workloads();
  const std::optional<std::uint64_t> memory = least_memory(fleet, members);
  bool any_can_run = false;
  for (int index = 0; pb::Workload & workload : request.workloads) {
    if (workload.fit() && memory) results[index].set_fitted(fit(workload, *memory));
    results[index++].set_fingerprint(fingerprint(workload));
    any_can_run = any_can_run || !find_obstacle(workload, members, fleet.hardware());
  }
  // A sweep knows its workloads by their places.
  if (!any_can_run || !request.sweeps.empty()) return;
  for (int index = results.size() - 1; index >= 0; --index) {
    const std::optional<std::string> obstacle =
        find_obstacle(request.workloads[index], members, fleet.hardware());
    if (!obstacle) continue;
    ledger.note_gap(fmt::format("{}: {}", results[index].name(), *obstacle));
    results.erase(results.begin() + index);
    request.workloads.erase(request.workloads.begin() + index);
    request.slots.erase(request.slots.begin() + index);
  }
}

}  // namespace shakedown
