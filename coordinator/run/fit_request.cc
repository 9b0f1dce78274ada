#include <fmt/format.h>

#include <bit>

#include "base/mix.h"
#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/planning/groups.h"
#include "coordinator/run/workload_run.h"
#include "coordinator/trial/trial_sharding.h"
#include "workloads/kinds/kind.h"

namespace shakedown {
namespace {

// Its replicas have the largest shards.
Members smallest_group(const pb::Workload& workload, const Members& members) {
  const Members group =
      std::ranges::min(form_groups(workload.groups(), members), {}, &Members::size);
  return host_by_host(group);
}

// So that a GPU without bf16 still gets the main loads. Returns the change.
std::string fall_back_to_fp16(pb::Workload& workload, const Members& members,
                              const Hardware& hardware) {
  const auto lacks_bf16 = [&](const Member& member) {
    return find_lack(workload, hardware.devices().at(member.device).info) == "bf16";
  };
  const WorkloadKind& kind = definition_of(workload);
  if (kind.use_fp16 == nullptr || std::ranges::none_of(members, lacks_bf16)) return "";
  kind.use_fp16(workload);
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

// A sweep knows its workloads by their places. One that cannot run at any value goes, and one that
// can keeps all its values.
void leave_out_of_sweeps(std::map<int, std::string>& obstacles, std::vector<SweepPlan>& sweeps) {
  const auto can_run = [&](const SweepPlan::Point& point) {
    return point.workload && !obstacles.contains(*point.workload);
  };
  std::erase_if(sweeps,
                [&](const SweepPlan& plan) { return std::ranges::none_of(plan.points, can_run); });
  for (SweepPlan& plan : sweeps) {
    for (SweepPlan::Point& point : plan.points) {
      if (!point.workload) continue;
      obstacles.erase(*point.workload);
      *point.workload -= static_cast<int>(
          std::distance(obstacles.begin(), obstacles.lower_bound(*point.workload)));
    }
  }
}

// `obstacles` are by the places of the workloads.
void remove_workloads(const std::map<int, std::string>& obstacles, RunRequest& request) {
  std::set<std::size_t> open_sizes;
  for (const std::size_t place : request.open_sizes) {
    const auto later = obstacles.lower_bound(static_cast<int>(place));
    if (!obstacles.contains(static_cast<int>(place)))
      open_sizes.insert(place - std::distance(obstacles.begin(), later));
  }
  request.open_sizes = open_sizes;
  for (int gone = 0; const auto& [place, obstacle] : obstacles) {
    const int index = place - gone++;
    request.workloads.erase(request.workloads.begin() + index);
    request.slots.erase(request.slots.begin() + index);
  }
}

void leave_out(std::map<int, std::string> obstacles, RunRequest& request, ReportBuilder& builder) {
  leave_out_of_sweeps(obstacles, request.sweeps);
  remove_workloads(obstacles, request);
  auto& results = *builder.report().mutable_workloads();
  std::map<std::string, std::vector<std::string>> names;  // By the obstacle.
  for (int gone = 0; const auto& [place, obstacle] : obstacles) {
    const int index = place - gone++;
    if (!contains(names[obstacle], results[index].name()))
      names[obstacle].push_back(results[index].name());
    results.erase(results.begin() + index);
  }
  for (const auto& [obstacle, workloads] : names)
    builder.note_gap(fmt::format("{}: {}", fmt::join(workloads, ", "), obstacle));
}

// Returns the obstacles.
std::map<int, std::string> fit_workloads(RunRequest& request, const Fleet& fleet,
                                         ReportBuilder& builder) {
  const Members members = builder.fit(fleet.members());
  if (members.empty()) return {};
  auto& results = *builder.report().mutable_workloads();
  const std::optional<std::uint64_t> memory = least_memory(fleet, members);
  std::map<int, std::string> obstacles;
  for (int index = 0; pb::Workload & workload : request.workloads) {
    if (request.open_sizes.contains(index))
      choose_size(workload, members, fleet.topology(), memory);
    if (workload.fit()) {
      std::vector<std::string> changes = {fall_back_to_fp16(workload, members, fleet.hardware())};
      if (!changes[0].empty())
        builder.note_gap(
            fmt::format("bf16 in {}: a GPU lacks it, so all ran it in fp16", workload.name()));
      if (memory)
        changes.push_back(fit(workload, *memory, count_by_host(smallest_group(workload, members))));
      std::erase(changes, "");
      results[index].set_fitted(fmt::format("{}", fmt::join(changes, ", ")));
    }
    if (const auto obstacle = find_obstacle(workload, members, fleet.hardware()))
      obstacles[index] = *obstacle;
    results[index++].set_fingerprint(fingerprint(workload));
  }
  return obstacles;
}

}  // namespace

std::optional<std::string> find_obstacle(const pb::Workload& workload, const Members& members,
                                         const Hardware& hardware) {
  if (definition_of(workload).needs_a_partner &&
      form_groups(workload.groups(), members).size() == members.size())
    return "it needs two replicas or more in a group";
  std::optional<std::string> lack;
  for (const Member& member : members) {
    lack = find_lack(workload, hardware.devices().at(member.device).info);
    if (!lack) return std::nullopt;
  }
  return "no GPU has " + lack.value_or("");
}

void fit_request(RunRequest& request, const Fleet& fleet, ReportBuilder& builder) {
  const std::map<int, std::string> obstacles = fit_workloads(request, fleet, builder);
  if (obstacles.size() < request.workloads.size()) leave_out(obstacles, request, builder);
}

void fit_resumed_request(RunRequest& request, const Fleet& fleet, ReportBuilder& builder) {
  const auto& results = builder.report().workloads();
  std::map<int, std::string> left_out;
  auto kept = results.begin();
  for (int place = 0; const pb::Workload& workload : request.workloads) {
    if (kept != results.end() && kept->name() == workload.name() &&
        kept->kind() == kind_of(workload)) {
      ++kept;
    } else {
      left_out[place] = "";
    }
    ++place;
  }
  leave_out_of_sweeps(left_out, request.sweeps);
  remove_workloads(left_out, request);
  if (kept != results.end() || std::cmp_not_equal(request.workloads.size(), results.size()))
    throw std::runtime_error("the burn-in cannot resume, because its workloads have changed");
  fit_workloads(request, fleet, builder);
}

}  // namespace shakedown
