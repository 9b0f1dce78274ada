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
  add_findings(status);
  add_workloads(status);
  add_replicas(status);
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
