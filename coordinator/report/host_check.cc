#include "coordinator/report/host_check.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/speed/settings.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

// Far above any host. Some rules compare each part with each other.
bool is_of_one_host(const pb::Hello& hello) {
  constexpr std::size_t kMostBytes = 2 << 20;
  const auto fit = [](const auto& parts, int most) {
    constexpr std::size_t kMostBytesOfOne = 8 << 10;
    return parts.size() <= most && std::ranges::all_of(parts, [](const auto& part) {
             return part.ByteSizeLong() <= kMostBytesOfOne;
           });
  };
  constexpr int kGpus = kMaxReplicasOfAWorker;
  const pb::Readings& readings = hello.readings();
  const auto is_finite = [](const pb::GpuReading& gpu) {
    return std::isfinite(gpu.identity().limit_watts() + gpu.identity().default_limit_watts());
  };
  return hello.ByteSizeLong() <= kMostBytes && fit(hello.slots(), kGpus) &&
         fit(hello.device_errors(), kGpus) && fit(readings.gpus(), 16 * kGpus) &&
         fit(readings.ports(), 1024) && fit(readings.kernel_events(), 1024) &&
         fit(readings.unread(), 2048) && fit(readings.topology().gpus(), kGpus) &&
         fit(readings.topology().nvswitches(), kGpus) &&
         std::ranges::all_of(readings.gpus(), is_finite) &&
         std::ranges::all_of(readings.ports(),
                             [](const Port& port) { return std::isfinite(port.gigabits()); });
}

// Of an idle GPU, the rules get only what cannot come from its idleness. To save power, a link
// falls to generation 1 or 2. It is stuck there if another idle GPU's link does not.
void allow_for_idleness(pb::Readings& readings) {
  constexpr std::uint64_t kIdle = 0x01;
  constexpr std::uint64_t kHeatOrBrake = 0xc0;
  constexpr std::uint32_t kRestingGeneration = 2;
  const auto is_idle = [](const pb::GpuReading& gpu) {
    return (gpu.sample().throttle_reasons() & kIdle) != 0;
  };
  const bool links_stay_up = std::ranges::any_of(readings.gpus(), [&](const pb::GpuReading& gpu) {
    return is_idle(gpu) && gpu.sample().pcie_generation() > kRestingGeneration;
  });
  for (pb::GpuReading& gpu : *readings.mutable_gpus()) {
    if (!is_idle(gpu)) continue;
    pb::GpuSample& sample = *gpu.mutable_sample();
    if (!links_stay_up && sample.pcie_generation() <= kRestingGeneration) {
      sample.clear_pcie_generation();
      sample.clear_pcie_width();
    }
    if ((sample.throttle_reasons() & kHeatOrBrake) != 0)
      sample.set_throttle_reasons(sample.throttle_reasons() & ~kIdle);
  }
}

// As if a run had taken these samples, and had read the same counters at both its ends.
Hardware take_in(const pb::Hello& hello, Members& members) {
  pb::Hello worker;
  worker.set_host(hello.host());
  for (pb::DeviceInfo gpu : hello.slots()) {
    if (!is_gpu(gpu.device()) || contains(members, gpu.device(), &Member::device)) continue;
    members.push_back({static_cast<std::uint32_t>(members.size()), hello.host(), gpu.device()});
    gpu.set_host(hello.host());
    gpu.clear_health();
    const pb::GpuModel* model = find_gpu_model(gpu.model());
    gpu.mutable_limits()->set_gpudirect_rdma(
        model != nullptr ? !model->consumer() : gpu.model().find("GeForce") == std::string::npos);
    *worker.add_slots() = std::move(gpu);
  }
  // A worker without a device would not be heard about its NVML.
  worker.add_slots()->set_device("cpu:" + hello.host());
  Hardware hardware;
  hardware.add_worker(worker);
  pb::Readings readings = hello.readings();
  readings.clear_checkup();
  allow_for_idleness(readings);
  hardware.add_readings(0, hello.host(), readings);
  pb::Readings again;
  again.set_checkup(1);
  for (const pb::GpuReading& gpu : readings.gpus()) {
    if (!gpu.has_counters()) continue;
    pb::GpuReading& same = *again.add_gpus();
    same.set_device(gpu.device());
    *same.mutable_counters() = gpu.counters();
  }
  // Any later reading would take a failure back.
  again.set_nvml_failure(readings.nvml_failure());
  hardware.add_readings(0, hello.host(), again);
  return hardware;
}

bool has_lost_a_gpu(const Findings& findings) {
  return std::ranges::any_of(findings, [](const F& finding) {
    return finding.kind() == F::GPU_LOST && finding.severity() == F::ERROR;
  });
}

F& add_error_of_host(Findings& findings, F::Kind kind, const std::string& host,
                     const std::string& summary) {
  F& finding = findings.emplace_back(start_finding(kind));
  finding.set_severity(F::ERROR);
  finding.set_cause(about(kind).cause);
  finding.set_summary(summary);
  add_host(finding, host);
  return finding;
}

// The bus or the kernel's log has mostly named them already.
void judge_refusals(const pb::Hello& hello, Findings& findings) {
  if (has_lost_a_gpu(findings)) return;
  for (const pb::ReplicaError& error : hello.device_errors()) {
    add_error_of_host(findings, F::GPU_LOST, hello.host(),
                      fmt::format("NVML cannot open {}: {}", error.call(), error.message()))
        .add_parts(hello.host() + " " + error.call());
  }
}

// Only the bus tells a missing GPU from one that a container hides.
void judge_expected_gpus(const pb::Hello& hello, std::uint32_t expected, Findings& findings,
                         pb::Report& report) {
  const std::uint32_t found = report.devices_size();
  pb::Criterion& criterion = *report.add_criteria();
  criterion.set_name("--expect-gpus");
  criterion.set_required(std::to_string(expected));
  criterion.set_measured(std::to_string(found));
  criterion.set_verdict(found == expected ? pb::PASS : pb::FAIL);
  if (found == expected || (found < expected && has_lost_a_gpu(findings))) return;
  const std::uint32_t on_the_bus = hello.readings().topology().gpus_size();
  if (on_the_bus > 0 && on_the_bus < expected) {
    add_error_of_host(findings, F::GPU_LOST, hello.host(),
                      fmt::format("The PCI bus has {}, and --expect-gpus says {}",
                                  counted(on_the_bus, "GPU"), expected))
        .add_parts(hello.host() + " GPU (missing)");
  } else if (hello.readings().nvml_failure().empty()) {
    const std::string summary =
        fmt::format("NVML shows {}, and --expect-gpus says {}", counted(found, "GPU"), expected);
    add_error_of_host(findings, F::CONFIGURATION, hello.host(), summary)
        .set_action("Compare nvidia-smi with lspci, and check which GPUs this process may use.");
    report.add_inconclusive(summary);
  }
}

void note_what_was_not_read(const pb::Hello& hello, pb::Report& report) {
  const pb::Readings& readings = hello.readings();
  if (!readings.nvml_failure().empty()) {
    report.add_inconclusive(readings.nvml_failure());
  } else if (report.devices().empty()) {
    const bool has_none = readings.topology().gpus().empty() && hello.device_errors().empty() &&
                          readings.topology().nvml_gpus() + readings.topology().device_files() == 0;
    report.add_inconclusive(has_none ? "no NVIDIA device was found" : "NVML could read no GPU");
  } else {
    for (const pb::DeviceInfo& gpu : report.devices()) {
      if (!gpu.health().has_max_celsius() && gpu.health().after().ByteSizeLong() == 0)
        report.add_inconclusive(fmt::format("NVML gives no reading of GPU {}", gpu.index()));
    }
  }
}

void list_checked_gpus(const Members& members, const Hardware& hardware, const Topology& topology,
                       pb::Report& report) {
  for (const Member& member : members) {
    pb::DeviceInfo& device = *report.add_devices() = hardware.devices().at(member.device).info;
    for (const Port* port : topology.gpu(member).ports.nearest)
      device.mutable_topology()->add_nearest_ports(port->port());
    pb::ReplicaResult& replica = *report.add_replicas();
    replica.set_replica(member.id);
    replica.set_host(member.host);
    replica.set_backend("cuda");
    replica.set_device(member.device);
    replica.set_verdict(pb::PASS);
  }
}

void check_host(const pb::Hello& hello, const HostCheckOptions& options, pb::Report& report) {
  Members members;
  const Hardware hardware = take_in(hello, members);
  const Topology topology(hardware, members);
  list_checked_gpus(members, hardware, topology, report);
  if (hardware.hosts().contains(hello.host()))
    report.mutable_hosts(0)->MergeFrom(hardware.hosts().at(hello.host()));

  const RunState check{.replicas_were_stopped = true, .is_over = true, .is_check = true};
  Findings findings = judge_health(hardware, members, check);
  judge_refusals(hello, findings);
  if (options.expected_gpus) judge_expected_gpus(hello, *options.expected_gpus, findings, report);
  std::vector<std::string> gaps = {
      "Wrong results, speeds and rising error counters: only a run "
      "shows them"};
  append(findings, judge_settings(members, hardware, topology, gaps));
  append(gaps, hardware_gaps(hardware, check));
  report.mutable_not_covered()->Add(gaps.begin(), gaps.end());
  note_what_was_not_read(hello, report);

  for (F& finding : findings) {
    if (options.hardware_only && !blames_hardware(finding)) finding.set_severity(F::WARNING);
  }
  std::ranges::stable_sort(findings, {}, [](const F& finding) {
    return std::pair(finding.severity(), !blames_hardware(finding));
  });
  report.mutable_findings()->Add(findings.begin(), findings.end());
}

}  // namespace

pb::Report judge_host(const pb::Hello& readings) { return judge_host(readings, {}); }

pb::Report judge_host(const pb::Hello& readings, const HostCheckOptions& options) {
  pb::Report report;
  report.set_title("health");
  report.set_version(readings.version());
  report.add_hosts()->set_host(readings.host());
  if (is_of_one_host(readings)) {
    check_host(readings, options, report);
  } else {
    report.add_inconclusive("the readings cannot be those of one host");
  }
  // A report without a workload cannot pass.
  report.add_workloads()->set_verdict(pb::PASS);
  decide_verdicts(report);
  report.clear_workloads();
  return report;
}

}  // namespace shakedown
