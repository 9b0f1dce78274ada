#include "coordinator/control/tailoring.h"

#include <fmt/format.h>

#include <bit>
#include <deque>

#include "coordinator/diagnosis/coverage.h"
#include "coordinator/diagnosis/groups.h"
#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/diagnosis/speed/settings.h"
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

// So that a GPU without bf16 still gets the main loads. Returns the change.
std::string fall_back_to_fp16(pb::Workload& workload, const Members& members,
                              const Hardware& hardware) {
  const auto lacks_bf16 = [&](const Member& member) {
    return find_lack(workload, hardware.devices().at(member.device).info) == "bf16";
  };
  if (std::ranges::none_of(members, lacks_bf16)) return "";
  workload.has_gemm() ? workload.mutable_gemm()->set_precision(pb::Gemm::FP16)
                      : workload.mutable_train()->set_precision(pb::Train::FP16);
  return kind_of(workload) + ".precision=fp16";
}

void choose_size(pb::Workload& workload, const Members& members, const Topology& topology,
                 std::optional<std::uint64_t> memory) {
  if (!memory || restricts_nccl(workload)) return;
  pb::Collective& collective = *workload.mutable_collective();
  // It has an input and an output of that size.
  const std::uint64_t bytes =
      std::min(choose_message_size(topology, form_groups(workload.groups(), members)),
               std::bit_floor(*memory / 4));
  collective.set_largest(std::max(collective.largest(), bytes));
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
    if (request.open_sizes.contains(index))
      choose_size(workload, members, fleet.topology(), memory);
    if (workload.fit()) {
      std::vector<std::string> changes = {fall_back_to_fp16(workload, members, fleet.hardware())};
      if (!changes[0].empty())
        ledger.note_gap(
            fmt::format("bf16 in {}: a GPU lacks it, so all ran it in fp16", workload.name()));
      if (memory) changes.push_back(fit(workload, *memory));
      std::erase(changes, "");
      results[index].set_fitted(fmt::format("{}", fmt::join(changes, ", ")));
    }
    results[index++].set_fingerprint(fingerprint(workload));
    any_can_run = any_can_run || !find_obstacle(workload, members, fleet.hardware());
  }
  // A sweep knows its workloads by their places.
  if (!any_can_run || !request.sweeps.empty()) return;
  std::map<std::string, std::deque<std::string>> left_out;  // By the obstacle.
  for (int index = results.size() - 1; index >= 0; --index) {
    const std::optional<std::string> obstacle =
        find_obstacle(request.workloads[index], members, fleet.hardware());
    if (!obstacle) continue;
    left_out[*obstacle].push_front(results[index].name());
    results.erase(results.begin() + index);
    request.workloads.erase(request.workloads.begin() + index);
    request.slots.erase(request.slots.begin() + index);
  }
  for (const auto& [obstacle, names] : left_out)
    ledger.note_gap(fmt::format("{}: {}", fmt::join(names, ", "), obstacle));
}

}  // namespace shakedown
