#include "coordinator/report/status.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using R = pb::ReplicaStatus;

constexpr std::uint32_t kMostCellsAcross = 48;
constexpr int kMostLinkMaps = 8;

// Calls `visit(replica, is_culprit)`. A finding that names only hosts concerns all their replicas.
template <class Visit>
void for_each_named(const pb::Report& report, const F& finding, Visit visit) {
  const auto known = static_cast<std::uint32_t>(report.replicas_size());
  for (const std::uint32_t id : finding.replicas()) {
    if (id < known) visit(id, true);
  }
  for (const std::uint32_t id : finding.suspects()) {
    if (id < known) visit(id, false);
  }
  if (!finding.replicas().empty() || !finding.suspects().empty()) return;
  const std::set<std::string> hosts(finding.hosts().begin(), finding.hosts().end());
  for (std::uint32_t id = 0; id < known; ++id) {
    if (hosts.contains(report.replicas(static_cast<int>(id)).host())) visit(id, true);
  }
}

// By replica.
std::vector<R::State> replica_states(const pb::Report& report, bool over) {
  std::vector<R::State> states;
  for (const pb::ReplicaResult& replica : report.replicas())
    states.push_back(!over ? R::RUNNING : replica.verdict() == pb::PASS ? R::PASSED : R::UNTESTED);
  for (const F& finding : report.findings()) {
    for_each_named(report, finding, [&](std::uint32_t id, bool culprit) {
      const R::State state = finding.severity() == F::WARNING      ? R::WARNING
                             : culprit && blames_hardware(finding) ? R::FAILED
                                                                   : R::SUSPECT;
      states[id] = std::max(states[id], state);
    });
  }
  return states;
}

using Devices = std::unordered_map<std::string_view, const pb::DeviceInfo*>;

Devices devices_of(const pb::Report& report) {
  Devices devices;
  for (const pb::DeviceInfo& device : report.devices()) devices[device.device()] = &device;
  return devices;
}

void add_replicas(const pb::Report& report, bool over, pb::RunStatus& status) {
  const Devices devices = devices_of(report);
  const std::vector<R::State> states = replica_states(report, over);
  for (const pb::ReplicaResult& replica : report.replicas()) {
    const R::State state = states[status.replicas_size()];
    R& tile = *status.add_replicas();
    tile.set_replica(replica.replica());
    tile.set_host(replica.host());
    tile.set_device(replica.device());
    tile.set_state(state);
    tile.set_steps(replica.steps());
    const auto device = devices.find(replica.device());
    if (device == devices.end() || !is_gpu(replica.device())) continue;
    tile.set_index(device->second->index());
    const pb::GpuHealth& health = device->second->health();
    if (over && health.has_max_celsius()) tile.set_celsius(health.max_celsius());
    if (over && health.has_max_watts()) tile.set_watts(std::lround(health.max_watts()));
  }
}

void add_link_map(const pb::WorkloadResult& result, std::uint32_t replicas, pb::RunStatus& status) {
  pb::LinkMap map;
  map.set_workload(name_of(result));
  map.set_replicas_per_cell((replicas + kMostCellsAcross - 1) / kMostCellsAcross);
  std::map<std::pair<std::uint32_t, std::uint32_t>, pb::LinkMap::Cell> cells;
  for (const pb::Measurement& link : result.measurements()) {
    if (link.replicas_size() != 2 || (link.metric() != kLinkGbps && link.metric() != kToPeerGbps))
      continue;
    map.set_metric(link.metric());
    const std::pair place{link.replicas(0) / map.replicas_per_cell(),
                          link.replicas(1) / map.replicas_per_cell()};
    const auto [entry, fresh] = cells.try_emplace(place);
    pb::LinkMap::Cell& cell = entry->second;
    if (!fresh && cell.gbps() <= link.value()) continue;
    cell.set_row(place.first);
    cell.set_column(place.second);
    cell.set_gbps(static_cast<float>(link.value()));
    cell.set_one(link.replicas(0));
    cell.set_other(link.replicas(1));
  }
  for (const auto& [place, cell] : cells) *map.add_cells() = cell;
  if (!cells.empty()) *status.add_links() = std::move(map);
}

// Field by field, since its lists can be too long to copy.
pb::WorkloadResult abridged(const pb::WorkloadResult& result) {
  using W = pb::WorkloadResult;
  W brief;
  brief.set_name(result.name());
  brief.set_setting(result.setting());
  brief.set_kind(result.kind());
  brief.set_fitted(result.fitted());
  brief.set_verdict(result.verdict());
  brief.set_steps(result.steps());
  brief.set_seconds(result.seconds());
  brief.set_checked_bytes(result.checked_bytes());
  brief.set_self_test_passed(result.self_test_passed());
  *brief.mutable_transports() = result.transports();
  for (const pb::Measurement& one : lowest_ratios(result)) *brief.add_measurements() = one;
  *brief.mutable_not_reproduced() = result.not_reproduced();
  const auto& access = *W::GetReflection();
  for (int i = 0; i < W::descriptor()->field_count(); ++i) {
    const auto* field = W::descriptor()->field(i);
    if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_DOUBLE &&
        !field->is_repeated() && access.HasField(result, field))
      access.SetDouble(&brief, field, access.GetDouble(result, field));
  }
  return brief;
}

}  // namespace

pb::Finding without_lists(pb::Finding finding) {
  finding.clear_replicas();
  finding.clear_suspects();
  finding.clear_bystanders();
  finding.clear_hosts();
  finding.clear_conditions();
  finding.clear_experiments();
  finding.clear_reproducer();
  finding.clear_repeats();
  return finding;
}

pb::RunSummary summarise_run(const pb::Report& report, pb::RunSummary::State state) {
  pb::RunSummary summary;
  summary.set_run_id(report.run_id());
  summary.set_title(report.title());
  summary.set_state(state);
  summary.set_verdict(report.verdict());
  if (report.has_started()) *summary.mutable_submitted() = report.started();
  summary.set_seconds(report.seconds());
  if (report.has_schedule()) *summary.mutable_schedule() = report.schedule();
  summary.set_hosts(report.hosts_size());
  summary.set_replicas(report.replicas_size());
  summary.set_errors(std::ranges::count(report.findings(), F::ERROR, &F::severity));
  summary.set_warnings(report.findings_size() - summary.errors());
  if (summary.errors() == 0 && is_over(state) && !report.inconclusive().empty()) {
    summary.set_headline(report.inconclusive(0));
  } else if (!report.findings().empty()) {
    summary.set_headline(describe_briefly(report, report.findings(0)));
  }
  return summary;
}

pb::RunStatus make_status(const pb::RunSummary& summary, const pb::Report& report, bool brief) {
  pb::RunStatus status;
  status.set_run_id(report.run_id());
  status.set_verdict(report.verdict());
  *status.mutable_summary() = summary;
  *status.mutable_findings() = report.findings();
  *status.mutable_not_covered() = report.not_covered();
  *status.mutable_injected() = report.injected();
  *status.mutable_left_out() = report.left_out();
  if (is_over(summary.state())) *status.mutable_inconclusive() = report.inconclusive();
  status.set_on_cpu(on_cpu(report));
  for (const pb::WorkloadResult& result : report.workloads())
    *status.add_workloads() = abridged(result);
  if (brief) return status;
  for (const pb::HostResult& host : report.hosts()) {
    pb::HostResult& own = *status.add_hosts();
    own.set_host(host.host());
    own.set_verdict(host.verdict());
  }
  add_replicas(report, is_over(summary.state()), status);
  // Those that failed come first, should there be too many.
  for (const bool failed : {true, false}) {
    for (const pb::WorkloadResult& result : report.workloads()) {
      if (failed == (result.verdict() == pb::FAIL) && status.links_size() < kMostLinkMaps)
        add_link_map(result, std::max(report.replicas_size(), 1), status);
    }
  }
  return status;
}

std::map<std::string, pb::DeviceHistory> history_of(const pb::RunSummary& summary,
                                                    const pb::Report& report) {
  const Devices devices = devices_of(report);
  const std::vector<R::State> states = replica_states(report, is_over(summary.state()));
  std::map<std::string, pb::DeviceHistory> all;
  for (int id = 0; id < report.replicas_size(); ++id) {
    const pb::ReplicaResult& replica = report.replicas(id);
    const auto device = devices.find(replica.device());
    if (device == devices.end()) continue;
    pb::DeviceHistory& history = all[replica.device()];
    pb::DeviceHistory::Run& run =
        history.runs().empty() ? *history.add_runs() : *history.mutable_runs(0);
    run.set_run_id(report.run_id());
    run.set_title(report.title());
    *run.mutable_submitted() = summary.submitted();
    run.set_host(replica.host());
    run.set_model(device->second->model());
    if (device->second->has_serial()) run.set_serial(device->second->serial());
    run.set_state(std::max(run.state(), states[id]));
    run.set_steps(std::max(run.steps(), replica.steps()));
    if (device->second->health().has_max_celsius())
      run.set_max_celsius(device->second->health().max_celsius());
    run.set_injected(!report.injected().empty());
  }
  for (const F& finding : report.findings()) {
    std::map<std::string, bool> named;  // Whether as a culprit; replicas can share a device.
    for_each_named(report, finding, [&](std::uint32_t id, bool culprit) {
      named[report.replicas(static_cast<int>(id)).device()] |= culprit;
    });
    const F brief = without_lists(finding);
    for (const auto& [device, culprit] : named) {
      const auto entry = all.find(device);
      if (entry == all.end()) continue;
      pb::DeviceHistory& history = entry->second;
      *history.mutable_runs(0)->add_findings() = brief;
      if (!culprit || !blames_hardware(finding)) continue;
      history.set_finding_count(history.finding_count() + 1);
      if (finding.cause() == F::TRANSIENT)
        history.set_transient_count(history.transient_count() + 1);
      if (!report.injected().empty()) history.set_injected_count(history.finding_count());
    }
  }
  return all;
}

}  // namespace shakedown
