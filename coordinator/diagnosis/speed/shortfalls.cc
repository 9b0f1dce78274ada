#include "coordinator/diagnosis/speed/shortfalls.h"

#include <fmt/format.h>

#include <map>
#include <set>

namespace shakedown {
namespace {

using Group = std::vector<const Shortfall*>;

const char* action_in(Area area) {
  switch (area) {
    case Area::device:
      return "The telemetry gives no reason. Look for other work on it, and for a preloaded or "
             "unusual CUDA library. Reset the GPU, and if it stays slow, have it replaced.";
    case Area::host_link:
      return "Check the PCIe links from the GPU up to the CPU with lspci -vv, the IOMMU's mode, "
             "and that the host has all its memory channels.";
    case Area::peer_links:
      return "Check the links with nvidia-smi topo -m and nvlink -s, that ACS is off, and the "
             "NCCL_ variables of the job.";
    case Area::network: break;
  }
  return "Check the switches and their uplinks, that ACS is off, and the NCCL_ variables of the "
         "job. If the fabric is oversubscribed by design, give its speed with --min.";
}

// The worst speed says more than a setting does, and an error more than a warning.
auto rank_of(const Shortfall* one) {
  return std::tuple{one->severity, one->ratio == 0, one->ratio};
}

void name_them(F& finding, const Group& group, const Topology& topology) {
  const Shortfall& first = *group[0];
  std::map<std::uint32_t, Member> named;
  for (const Shortfall* one : group) {
    for (const Member& member : one->named()) named.emplace(member.id, member);
  }
  const bool singled_out = first.reason || first.area <= Area::host_link;
  for (const auto& [id, member] : named) {
    singled_out ? finding.add_replicas(id) : finding.add_suspects(id);
    if (singled_out || by_host(first.members).size() == 1) add_host(finding, member.host);
    for (const std::string& part : name_parts(member, first.area, topology))
      finding.add_parts(part);
  }
  auto& parts = *finding.mutable_parts();
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
}

F describe(Group group, const Topology& topology) {
  std::ranges::stable_sort(group, {}, rank_of);
  const Shortfall& worst = *group[0];
  const bool sockets = worst.reason && worst.reason->id == SlowReason::Id::sockets;
  F finding;
  finding.set_kind(sockets ? F::CONFIGURATION : F::BELOW_EXPECTED);
  finding.set_severity(worst.severity);
  finding.set_disposition(F::RETEST);
  finding.set_summary(worst.summary);
  finding.set_workload(worst.workload);
  finding.set_setting(worst.setting);
  finding.set_action(action_in(worst.area));
  if (worst.area != Area::device) finding.set_cause(F::LINK);
  if (worst.reason) explain_by(finding, *worst.reason);
  name_them(finding, group, topology);
  std::map<std::string, double> lowest;
  for (const Shortfall* one : group) {
    if (one->ratio > 0) lowest.try_emplace(one->workload, one->ratio);
  }
  for (const auto& [workload, ratio] : lowest)
    add_experiment(finding, workload, fmt::format("{:.2f} of expected", ratio));
  return finding;
}

}  // namespace

std::string describe_ratio(const pb::Measurement& measured) {
  return fmt::format("{} is {:.4g}, {:.2f} of the {:.4g} that healthy hardware reaches{}",
                     measured.metric(), measured.value(), measured.ratio(), measured.expected(),
                     measured.path().empty() ? "" : " over " + measured.path());
}

Shortfall make_shortfall(const pb::Measurement& measured, const Members& of,
                         const Topology& topology, const SlowReasons& reasons) {
  const Area area = area_of(measured, of, topology);
  return {.area = area,
          .members = of,
          .summary = describe_ratio(measured),
          .ratio = measured.ratio(),
          .reason = reasons.find(area, of)};
}

std::vector<std::string> name_parts(const Member& member, Area area, const Topology& topology,
                                    const Connections& connections) {
  const Topology::Gpu& gpu = topology.gpu(member);
  if (!is_gpu(gpu.info.device())) return {};
  if (area != Area::network) return {name_part(gpu.info)};
  std::vector<std::string> parts;
  // Where the switches are hidden, only NCCL knows which of the equally near ports it took.
  if (const auto used = connections.find(member.id);
      used != connections.end() && !gpu.ports.behind_its_switch) {
    for (const std::string& port : used->second.ports()) parts.push_back(member.host + " " + port);
  }
  if (!parts.empty()) return parts;
  for (const Port* port : gpu.ports.own) parts.push_back(member.host + " " + port->port());
  if (parts.empty()) parts.push_back(member.host + " network");
  return parts;
}

Findings gather_shortfalls(const Shortfalls& shortfalls, const Topology& topology,
                           std::size_t hosts) {
  std::map<SlowReason::Id, Group> by_reason;
  std::map<Area, std::map<std::string, Group>> by_place;
  std::set<std::string> slow_inside;
  for (const Shortfall& one : shortfalls) {
    if (one.area != Area::host_link && one.area != Area::peer_links) continue;
    for (const Member& member : one.named()) slow_inside.insert(member.host);
  }
  for (const Shortfall& one : shortfalls) {
    const auto is_slow_inside = [&](const Member& member) {
      return slow_inside.contains(member.host);
    };
    if (one.reason) {
      by_reason[one.reason->id].push_back(&one);
    } else if (by_host(one.members).size() == 1) {
      by_place[one.area][one.members[0].host].push_back(&one);
    } else if (one.area != Area::network || std::ranges::none_of(one.members, is_slow_inside)) {
      by_place[one.area][""].push_back(&one);
    }
  }
  Findings findings;
  for (auto& [id, group] : by_reason) {
    // A warning about one host must not make it a culprit beside another's error.
    const auto warnings = std::ranges::stable_partition(
        group, [](const Shortfall* one) { return one->severity == F::ERROR; });
    if (warnings.size() < group.size()) group.erase(warnings.begin(), warnings.end());
    findings.push_back(describe(group, topology));
  }
  for (const auto& [area, places] : by_place) {
    Group all;
    for (const auto& [host, group] : places) {
      append(all, group);
      if (2 * places.size() <= hosts) findings.push_back(describe(group, topology));
    }
    if (2 * places.size() > hosts) findings.push_back(describe(all, topology));
  }
  return findings;
}

Findings without_the_overheated(Findings shortfalls, const Findings& conditions) {
  std::set<std::uint32_t> overheated;
  for (const F& condition : conditions) {
    if (condition.kind() == F::THERMAL && condition.severity() == F::ERROR)
      overheated.insert(condition.replicas().begin(), condition.replicas().end());
  }
  std::erase_if(shortfalls, [&](const F& one) {
    return !one.replicas().empty() && one.cause() == F::UNKNOWN &&
           std::ranges::includes(overheated, one.replicas());
  });
  return shortfalls;
}

}  // namespace shakedown
