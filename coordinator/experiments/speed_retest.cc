#include "coordinator/experiments/speed_retest.h"

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kRoundsOfATransfer = 3;
constexpr Seconds kTimeOfADevice{3};  // For its clock to settle.

// Only the call that the metric is of.
pb::Workload narrowed_to(const std::string& metric, pb::Workload workload) {
  if (!workload.has_collective()) return workload;
  pb::Collective& collective = *workload.mutable_collective();
  const pb::Collective::Operation operation =
      metric == kLinkGbps ? pb::Collective::SEND_RECEIVE : headline_operation(collective);
  collective.clear_operations();
  collective.add_operations(operation);
  collective.set_smallest(collective.largest());
  return workload;
}

}  // namespace

void hold_to_own_ports(TrialSpec& spec, const Topology& topology) {
  spec.ports.clear();
  if (!spec.workload->has_collective() || restricts_nccl(*spec.workload) ||
      by_host(spec.members).size() < spec.members.size())
    return;
  for (const Member& member : spec.members) {
    const Topology::Gpu& gpu = topology.gpu(member);
    if (!can_choose_ports(gpu) || gpu.ports.own == gpu.ports.nearest) continue;
    for (const Port* port : gpu.ports.own) spec.ports[member.id].push_back(port->port());
  }
}

TrialSpec SpeedRetest::spec_for(const Members& members) const {
  TrialSpec spec = as_experiment(pattern_);
  spec.members = members;
  spec.experiment = "the speed of " + name_replicas(ids_of(members));
  hold_to_own_ports(spec, with_.fleet.topology());
  const bool transfers = spec.model->kind->times_transfers;
  set_rounds(spec, transfers ? kRoundsOfATransfer : kMaxSteps);
  if (!transfers) spec.duration = kTimeOfADevice;
  return spec;
}

std::vector<std::optional<Figures>> SpeedRetest::run(const std::string& metric,
                                                     std::vector<TrialSpec> specs) {
  std::vector<std::optional<Figures>> figures(specs.size());
  const pb::Workload workload = narrowed_to(metric, *pattern_.spec.workload);
  const PlannedWorkload model(workload);
  for (TrialSpec& spec : specs) {
    if (with_.observer.interruption() || !with_.builder.are_fit(spec.members)) return figures;
    spec.workload = &workload;
    spec.model = &model;
  }
  std::vector<TrialResult> results = with_.experiments.run(specs);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    // Some fabrics do not join their rails, and the workload did not ask for that.
    const Members& members = specs[i].members;
    const bool left_its_rail =
        workload.groups() == pb::Workload::RAILS && members.front().rail != members.back().rail;
    if (!left_its_rail || !std::ranges::all_of(results[i].findings, is_collective))
      with_.builder.add(results[i].findings);
    if (results[i].completed) figures[i] = std::move(results[i].figures);
  }
  return figures;
}

std::vector<std::optional<Figures>> SpeedRetest::time_groups(const std::string& metric,
                                                             const std::vector<Members>& groups) {
  return run(metric, mapped(groups, [&](const Members& group) { return spec_for(group); }));
}

std::vector<std::optional<Link>> SpeedRetest::time_links(const std::vector<TestLink>& probes) {
  std::vector<TrialSpec> specs;
  for (const TestLink& probe : probes) {
    TrialSpec& spec = specs.emplace_back(spec_for({probe.suspect, probe.reference}));
    spec.experiment = "the link of " + name_replicas(ids_of(spec.members));
    if (!probe.port.empty()) spec.ports[probe.suspect.id] = {probe.port};
  }
  return mapped(run(kLinkGbps, std::move(specs)), [](const std::optional<Figures>& figures) {
    return figures ? std::optional(figures->links.at(0)) : std::nullopt;
  });
}

}  // namespace shakedown
