#include "coordinator/report/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>

#include "coordinator/report/status.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using F = pb::Finding;
using S = pb::RunSummary;

template <class Labels>
Labels with(Labels labels, const char* name, std::string value) {
  labels.emplace_back(name, std::move(value));
  return labels;
}

}  // namespace

void Metrics::add_run(const pb::RunStatus& status) {
  const S& summary = status.summary();
  const Labels run = {{"run", status.run_id()}};
  add("run_info", "Always 1, with the run's title and state.",
      with(with(run, "title", summary.title()), "state", S::State_Name(summary.state())), 1);
  for (const pb::Verdict verdict : {pb::PASS, pb::FAIL, pb::INCONCLUSIVE}) {
    add("run_verdict", "1 for the run's verdict so far, and 0 for the others.",
        with(run, "verdict", pb::Verdict_Name(verdict)), status.verdict() == verdict ? 1 : 0);
  }
  add("run_duration_seconds", "Since the run started.", run, summary.seconds());
  add("run_errors", "Findings of severity ERROR.", run, summary.errors());
  add("run_warnings", "Findings of severity WARNING.", run, summary.warnings());
  add("run_not_covered", "Things that the run says nothing about.", run, status.not_covered_size());
  for (const pb::HostResult& host : status.hosts()) {
    add("host_verdict", "Always 1, with the host's verdict so far.",
        with(with(run, "host", host.host()), "verdict", pb::Verdict_Name(host.verdict())), 1);
  }
  if (summary.has_schedule()) add_schedule(summary);
  add_findings(status);
  add_workloads(status);
  add_replicas(status);
}

void Metrics::add_schedule(const S& summary) {
  const pb::Schedule& schedule = summary.schedule();
  const Labels run = {{"run", summary.run_id()}};
  add("burn_in_planned_seconds", "The burn-in's duration.", run, schedule.planned_seconds());
  add("burn_in_served_seconds", "How much of it is done.", run, schedule.served_seconds());
  add("burn_in_paused", "1 while it waits to resume.", run,
      summary.state() == S::QUEUED && !schedule.pauses().empty() ? 1 : 0);
  if (schedule.has_ends() && !is_over(summary.state()))
    add("burn_in_end_timestamp_seconds", "When it is expected to end.", run,
        static_cast<double>(schedule.ends().seconds()));
}

void Metrics::add_findings(const pb::RunStatus& status) {
  std::map<std::tuple<F::Kind, F::Severity, F::Cause>, int> counts;
  for (const F& finding : status.findings())
    ++counts[{finding.kind(), finding.severity(), finding.cause()}];
  for (const auto& [key, count] : counts) {
    add("findings", "Findings, by kind, severity and cause.",
        {{"run", status.run_id()},
         {"kind", F::Kind_Name(std::get<0>(key))},
         {"severity", F::Severity_Name(std::get<1>(key))},
         {"cause", F::Cause_Name(std::get<2>(key))}},
        count);
  }
}

// Two workloads of a run can have one name, so each has its position too.
void Metrics::add_workloads(const pb::RunStatus& status) {
  for (int position = 0; const pb::WorkloadResult& one : status.workloads()) {
    const Labels labels = {{"run", status.run_id()},
                           {"workload", name_of(one)},
                           {"position", std::to_string(position++)}};
    const auto figure = [&](const char* name, const char* help, bool known, double value) {
      if (known) add(name, help, labels, value);
    };
    add("workload_verdict", "Always 1, with the workload's verdict so far.",
        with(labels, "verdict", pb::Verdict_Name(one.verdict())), 1);
    figure("workload_steps", "Steps that were checked.", true, one.steps());
    figure("workload_checked_bytes", "Bytes that were checked, over all replicas.", true,
           static_cast<double>(one.checked_bytes()));
    figure("workload_step_seconds", "The mean time of a step.", one.has_step_ms(),
           1e-3 * one.step_ms());
    figure("workload_flops", "Operations a second of one replica.", one.has_tflops(),
           1e12 * one.tflops());
    figure("workload_power_watts", "The mean power of one GPU.", one.has_watts(), one.watts());
    figure("workload_bus_bytes_per_second", "The lowest bus bandwidth of a group.",
           one.has_busbw_gbps(), 1e9 * one.busbw_gbps());
    figure("workload_memory_bytes_per_second", "The lowest memory bandwidth of a device.",
           one.has_memory_gbps(), 1e9 * one.memory_gbps());
  }
}

void Metrics::add_replicas(const pb::RunStatus& status) {
  const bool over = is_over(status.summary().state());
  for (const pb::ReplicaStatus& one : status.replicas()) {
    const Labels labels = {{"run", status.run_id()},
                           {"replica", std::to_string(one.replica())},
                           {"host", one.host()},
                           {"device", one.device()}};
    add("replica_state", "Always 1, with the replica's state.",
        with(labels, "state", pb::ReplicaStatus::State_Name(one.state())), 1);
    add("replica_steps", "Steps that were checked, over all workloads.", labels, one.steps());
    if (one.has_step_ms())
      add("replica_step_seconds", "The time of its latest steps.", labels, 1e-3 * one.step_ms());
    if (one.has_celsius()) {
      add(over ? "gpu_max_temperature_celsius" : "gpu_temperature_celsius",
          over ? "The highest in the run." : "The latest reading.", labels, one.celsius());
    }
    if (one.has_watts()) {
      add(over ? "gpu_max_power_watts" : "gpu_power_watts",
          over ? "The highest in the run." : "The latest reading.", labels, one.watts());
    }
  }
}

void Metrics::add_service(const pb::RunList& list) {
  for (const S::State state : {S::QUEUED, S::RUNNING}) {
    add("runs", "Runs that have not ended.", {{"state", S::State_Name(state)}},
        static_cast<double>(std::ranges::count(list.runs(), state, &S::state)));
  }
  double workers = 0;
  double gpus = 0;
  for (const pb::RunList::Host& host : list.hosts()) {
    workers += host.workers();
    gpus += host.gpus();
  }
  add("hosts", "Hosts that have a standing worker.", {}, list.hosts_size());
  add("workers", "Standing workers.", {}, workers);
  add("gpus", "GPUs of the standing workers.", {}, gpus);
  add("database_writable", "0 while runs cannot be saved.", {},
      list.storage_error().empty() ? 1 : 0);
}

void Metrics::add_fleet(const pb::FleetStatus& fleet) {
  for (const pb::FleetHost& host : fleet.hosts()) {
    const Labels labels = {{"host", host.host()}};
    add("host_state", "Always 1, with the host's state over all runs.",
        with(labels, "state", pb::Concern::State_Name(host.state())), 1);
    add("host_repeat_offender", "1 if the host has had several faults.", labels,
        host.repeat_offender() ? 1 : 0);
    if (host.has_last_seen())
      add("host_workers", "Standing workers of a host that has had one.", labels, host.workers());
    if (host.has_last_checked())
      add("host_last_check_timestamp_seconds", "When its idle worker last checked its health.",
          labels, static_cast<double>(host.last_checked().seconds()));
    for (const pb::Handoff& handoff : host.handoffs()) {
      add("host_handoff", "Always 1, with what a scheduler has been told of the host.",
          with(with(labels, "target", handoff.target()), "state",
               pb::Handoff::State_Name(handoff.state())),
          1);
    }
  }
  for (const pb::FleetDevice& device : fleet.devices()) {
    if (!device.removed()) add_device(device);
  }
}

void Metrics::add_device(const pb::FleetDevice& device) {
  const Labels labels = {{"host", device.host()}, {"device", device.device()}};
  add("device_state", "Always 1, with the device's state over all runs.",
      with(with(labels, "serial", device.serial()), "state",
           pb::Concern::State_Name(device.state())),
      1);
  add("device_declining", "1 while a speed of the device falls steadily.", labels,
      device.declining() ? 1 : 0);
  const char* ratio = "The device's lowest recent speed, over the fleet's or over its own first.";
  if (device.has_against_fleet())
    add("device_speed_ratio", ratio, with(labels, "against", "fleet"), device.against_fleet());
  if (device.has_against_past())
    add("device_speed_ratio", ratio, with(labels, "against", "past"), device.against_past());
  for (const auto& [metric, value] : device.readings()) {
    if (metric == "max_celsius") {
      add("device_max_temperature_celsius", "The highest in its latest run.", labels, value);
    } else if (!metric.ends_with("celsius")) {
      add("device_errors", "The latest value of an error counter.", with(labels, "counter", metric),
          value);
    }
  }
}

void Metrics::add(const char* name, const char* help, const Labels& labels, double value) {
  const std::string full = std::string("shakedown_") + name;
  auto family = std::ranges::find(families_, full, &prometheus::MetricFamily::name);
  if (family == families_.end())
    family = families_.insert(family, {full, help, prometheus::MetricType::Gauge, {}});
  prometheus::ClientMetric& metric = family->metric.emplace_back();
  for (const auto& [label, text] : labels) metric.label.push_back({label, text});
  metric.gauge.value = value;
}

std::string Metrics::text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace shakedown
