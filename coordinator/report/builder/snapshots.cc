// From what a ReportBuilder knows to a whole report.
#include <algorithm>

#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/planning/cycles.h"
#include "coordinator/report/builder/report_builder.h"

namespace shakedown {

pb::Report ReportBuilder::snapshot() const {
  pb::Report report = report_;
  report.add_inconclusive(kUnfinished);
  return fill_in(std::move(report));
}

pb::Report ReportBuilder::close(const std::set<std::string>& live_hosts) {
  closed_ = true;
  update();
  pb::Report report = fill_in(report_);
  for (pb::HostResult& host : *report.mutable_hosts()) {
    if (live_hosts.contains(host.host())) host.clear_boot_id();
  }
  return report;
}

pb::Report ReportBuilder::fill_in(pb::Report report) const {
  if (schedule_) *report.mutable_schedule() = schedule_();
  if (set_aside_) {
    pb::WorkloadResult& result = *report.mutable_workloads(set_aside_->first);
    result = join_results(set_aside_->second, result);
  }
  fill_in_devices(report);
  fill_in_hosts(report);
  for (const std::string& gap : hardware_gaps(fleet_.hardware())) {
    if (!gaps_.contains(gap)) report.add_not_covered(gap);
  }
  report.mutable_findings()->Add(all_.begin(), all_.end());
  report.set_seconds(seconds());
  for (pb::Finding& finding : *report.mutable_findings()) {
    if (finding.conditions().empty()) add_conditions(finding, fleet_.hardware(), fleet_.members());
    const auto [time, cycle] = std::ranges::min(
        mapped(keys_of(finding), [&](const FindingKey& key) { return first_seen_.at(key); }));
    finding.set_seconds(time);
    if (cycle > 0) finding.set_cycle(cycle);
  }
  decide_verdicts(report);
  return report;
}

void ReportBuilder::fill_in_devices(pb::Report& report) const {
  std::map<std::string_view, const pb::DeviceInfo*> earlier;
  for (const pb::DeviceInfo& device : earlier_.devices()) earlier[device.device()] = &device;
  const auto& present = fleet_.hardware().devices();
  std::set<std::string> listed;
  for (pb::ReplicaResult& replica : *report.mutable_replicas()) {
    if (const std::uint32_t pid = fleet_.replica(replica.replica()).pid) replica.set_pid(pid);
    if (!listed.insert(replica.device()).second) continue;
    const auto gpu = present.find(replica.device());
    const auto before = earlier.find(replica.device());
    if (gpu == present.end()) {
      if (before != earlier.end()) *report.add_devices() = *before->second;
      continue;
    }
    pb::DeviceInfo& device = *report.add_devices() = gpu->second.info;
    if (before != earlier.end() && before->second->has_health())
      join_health(before->second->health(), *device.mutable_health());
    for (const Port* port :
         fleet_.topology().gpu(fleet_.members()[replica.replica()]).ports.nearest)
      device.mutable_topology()->add_nearest_ports(port->port());
  }
}

void ReportBuilder::fill_in_hosts(pb::Report& report) const {
  std::set<std::string_view> in_use;
  std::map<std::string_view, std::string> boots;
  for (std::size_t rank = 0; rank < fleet_.workers().size(); ++rank) {
    const WorkerState& worker = fleet_.workers()[rank];
    const std::string& boot = fleet_.hellos()[rank].boot_id();
    if (!worker.loss) in_use.insert(worker.host);
    if (!worker.left && !boot.empty()) boots[worker.host] = boot;
  }
  std::set<std::string_view> with_replicas;
  for (const Member& member : fleet_.members()) with_replicas.insert(member.host);
  const auto& present = fleet_.hardware().hosts();
  for (int place = 0; pb::HostResult & host : *report.mutable_hosts()) {
    const std::string name = host.host();
    if (present.contains(name)) host.MergeFrom(present.at(name));
    // They come first, in their old order.
    if (place < earlier_.hosts_size()) {
      const pb::HostResult& before = earlier_.hosts(place++);
      if (!host.has_topology()) host = before;
      if (!before.ports_before().empty()) *host.mutable_ports_before() = before.ports_before();
      host.clear_released();
      host.clear_boot_id();
    }
    if (with_replicas.contains(name) && !in_use.contains(name)) host.set_released(true);
    if (schedule_ && !report.schedule().complete() && boots.contains(name))
      host.set_boot_id(boots.at(name));
  }
}

}  // namespace shakedown
