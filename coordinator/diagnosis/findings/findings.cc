#include "coordinator/diagnosis/findings/findings.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "workloads/plan/operations.h"

namespace shakedown {

static_assert(static_cast<int>(Pass::forward) == F::FORWARD &&
              static_cast<int>(Pass::optimizer) == F::OPTIMIZER &&
              static_cast<int>(Pass::all_to_all) == F::ALL_TO_ALL);

ReplicaIds ids_of(const Members& members) { return mapped(members, &Member::id); }

std::vector<Members> by_host(const Members& members) {
  std::map<std::string, std::size_t> places;
  std::vector<Members> hosts;
  for (const Member& member : members) {
    const auto [place, fresh] = places.emplace(member.host, hosts.size());
    if (fresh) hosts.emplace_back();
    hosts[place->second].push_back(member);
  }
  return hosts;
}

void accuse(pb::Finding& finding, const Members& culprits) {
  for (const Member& culprit : culprits) {
    finding.add_replicas(culprit.id);
    add_host(finding, culprit.host);
  }
  std::ranges::sort(*finding.mutable_replicas());
}

void add_host(pb::Finding& finding, const std::string& host) {
  // That of a rank which never came may be unknown.
  if (!host.empty() && !contains(finding.hosts(), host)) finding.add_hosts(host);
}

std::string name_part(const pb::DeviceInfo& gpu) {
  return fmt::format("{} GPU {}", gpu.host(), gpu.index());
}

void add_part(pb::Finding& finding, const std::string& part) {
  if (!contains(finding.parts(), part)) finding.add_parts(part);
}

pb::Finding place_in_run(pb::Finding finding, const Members& members) {
  const bool hardware = finding.kind() != F::WRONG_RESULT && finding.cause() != F::LIBRARY;
  for (std::uint32_t& rank : *finding.mutable_replicas()) {
    if (hardware) add_host(finding, members[rank].host);
    rank = members[rank].id;
  }
  for (std::uint32_t& rank : *finding.mutable_suspects()) {
    if (finding.kind() == F::PEER_TO_PEER) add_host(finding, members[rank].host);
    rank = members[rank].id;
  }
  return finding;
}

void sort_replicas(pb::Finding& finding) {
  for (auto* ids :
       {finding.mutable_replicas(), finding.mutable_suspects(), finding.mutable_bystanders()})
    std::ranges::sort(*ids);
}

void add_experiment(pb::Finding& finding, const std::string& change, const std::string& outcome) {
  pb::Finding::Experiment& experiment = *finding.add_experiments();
  experiment.set_change(change);
  experiment.set_outcome(outcome);
}

void locate(pb::Finding& finding, const PlannedWorkload& model, const pb::Position& position) {
  finding.set_step(position.step());
  if (position.stage() >= model.plan.stages.size()) return;
  const Stage& stage = model.plan.stages[position.stage()];
  if (!model.is_drill()) finding.set_pass(static_cast<pb::Finding::Pass>(stage.pass));
  if (stage.node >= 0) finding.set_layer(model.graph.nodes[stage.node].name);
}

void locate_tensor(pb::Finding& finding, const PlannedWorkload& model, std::uint32_t step,
                   int probe) {
  pb::Position position;
  position.set_step(step);
  position.set_stage(model.plan.probes[probe].stage);
  locate(finding, model, position);
  finding.set_tensor(model.plan.tensors[model.plan.probes[probe].tensor].name);
  if (finding.kind() == F::SILENT_CORRUPTION)
    *finding.mutable_operation() = operation_of(model.plan, probe);
}

std::string name_sms(const std::vector<std::uint32_t>& sms, bool on_gpu) {
  return fmt::format("{}{} {}", on_gpu ? "SM" : "core", sms.size() == 1 ? "" : "s",
                     number_ranges(sms));
}

std::string describe_rate(double rate) {
  return rate > 2.0 / 3 ? rate == 1 ? "every call" : "most calls"
                        : "about 1 call in " + with_commas(std::llround(1 / rate));
}

std::string place_of(const pb::Finding& finding) {
  std::vector<std::string> parts;
  if (!finding.layer().empty()) parts.push_back(finding.layer());
  if (finding.has_pass()) {
    std::string name = lower_case(pb::Finding::Pass_Name(finding.pass()));
    std::ranges::replace(name, '_', '-');
    parts.push_back(is_a_collective(static_cast<Pass>(finding.pass())) ? "the " + name : name);
  }
  if (finding.has_step()) parts.push_back(fmt::format("step {}", finding.step()));
  return parts.empty() ? "" : fmt::format(" in {}", fmt::join(parts, ", "));
}

std::string number_ranges(const std::vector<std::uint32_t>& numbers, std::size_t shortest) {
  std::vector<std::string> parts;
  for (std::size_t first = 0; first < numbers.size();) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    if (last - first + 1 < shortest) last = first;
    parts.push_back(last == first ? std::to_string(numbers[first])
                                  : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string name_replicas(const ReplicaIds& replicas) {
  return (replicas.size() == 1 ? "replica " : "replicas ") + number_ranges(replicas);
}

std::string quote_error(const pb::ReplicaError& error) {
  std::string text = error.status();
  if (error.code() != 0 && error.library() != "process") text += fmt::format(" ({})", error.code());
  return error.message().empty() ? text : text + ": " + error.message();
}

}  // namespace shakedown
