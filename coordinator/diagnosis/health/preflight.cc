#include "coordinator/diagnosis/health/preflight.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/hosts/known_hosts.h"
#include "base/text.h"

namespace shakedown {
namespace {

// Four times what Docker and Kubernetes give by default.
constexpr std::uint64_t kLeastShmBytes = 256 << 20;

F configuration(F::Severity severity, const std::string& summary, const std::string& action) {
  F finding = start_finding(F::CONFIGURATION);
  finding.set_severity(severity);
  finding.set_summary(summary);
  finding.set_action(action);
  return finding;
}

// Workers that have no usable device, or do not match rank 0.
void judge_workers(std::span<const pb::Hello> hellos, Findings& findings) {
  const bool any_gpu = contains(hellos, "cuda", &pb::Hello::backend);
  std::map<std::string, F> by_error;  // Hosts with the same trouble share a finding.
  for (const pb::Hello& hello : hellos) {
    pb::ReplicaError error;
    F::Kind kind = F::CONFIGURATION;
    if (hello.version().empty()) continue;
    if (hello.version() != hellos[0].version() && !hellos[0].version().empty()) {
      kind = F::VERSION_MISMATCH;
      error.set_status(
          fmt::format("shakedown {} here, but {} on rank 0", hello.version(), hellos[0].version()));
    } else if (!hello.device_errors().empty()) {
      error = hello.device_errors(0);
      const F::Kind own = classify(error);
      if (contains(std::array{F::VERSION_MISMATCH, F::CRASH, F::HANG, F::ECC}, own)) kind = own;
    } else if (any_gpu && hello.backend() != "cuda") {
      error.set_status("no NVIDIA device here, although other hosts have one");
    } else {
      continue;
    }
    add_host(by_error.try_emplace(quote_error(error), start_finding(kind, error)).first->second,
             hello.host());
  }
  for (const auto& [error, finding] : by_error) findings.push_back(finding);
}

std::map<std::string, std::set<std::string>> gpus_by_host(std::span<const pb::Hello> hellos,
                                                          const Expectations& expected) {
  std::map<std::string, std::set<std::string>> on_host;
  for (const pb::Hello& hello : hellos) {
    std::set<std::string>& devices = on_host[hello.host()];
    for (const pb::DeviceInfo& slot : hello.slots()) {
      if (hello.backend() == "cuda") devices.insert(slot.device());
      if (hello.backend() == "cpu" && expected.cpu_counts)
        devices.insert(std::to_string(devices.size()));
    }
  }
  return on_host;
}

void judge_gpu_count(std::span<const pb::Hello> hellos, const Expectations& expected,
                     Findings& findings) {
  const auto on_host = gpus_by_host(hellos, expected);
  const std::size_t found = count_gpus(hellos, expected);
  std::size_t most = 0;
  for (const auto& [host, devices] : on_host) most = std::max(most, devices.size());
  const std::size_t wanted = expected.gpus.value_or(found);
  if (found == wanted) return;
  F& finding = findings.emplace_back(
      configuration(F::ERROR,
                    fmt::format("The run has {}, and --expect-gpus says {}",
                                counted(static_cast<std::int64_t>(found), "GPU"), wanted),
                    "Compare nvidia-smi with lspci on these hosts, and check CUDA_VISIBLE_DEVICES "
                    "and --replicas. --expect-gpus counts the GPUs of the whole run."));
  std::size_t left_out = 0;
  for (const pb::LeftOutHost& host : expected.left_out) left_out += host.gpus();
  if (found < wanted && found + left_out >= wanted) {
    finding.set_action("These hosts were left out. `shakedown fleet` says why.");
    for (const pb::LeftOutHost& host : expected.left_out) finding.add_hosts(host.host());
    return;
  }
  // If the fullest host is as all should be, the others have lost a GPU. Else nothing tells which.
  const bool singled_out = found < wanted && most * on_host.size() == wanted;
  if (singled_out) finding.set_cause(F::UNKNOWN);
  for (const auto& [host, devices] : on_host) {
    if (!singled_out || devices.size() < most) finding.add_hosts(host);
  }
}

KnownHosts::Choice compare_hosts(const std::vector<std::string>& expected,
                                 std::span<const pb::Hello> hellos) {
  if (expected.empty()) return {};
  KnownHosts known;
  for (const pb::Hello& hello : hellos)
    known.add(hello.host(), {hello.aliases().begin(), hello.aliases().end()});
  return known.choose(expected);
}

// Returns whether all have come.
bool judge_host_list(std::span<const pb::Hello> hellos, const std::vector<std::string>& expected,
                     Findings& findings) {
  auto [listed, missing] = compare_hosts(expected, hellos);
  std::vector<std::string> unlisted;
  for (const pb::Hello& hello : hellos) {
    if (!hello.version().empty() && listed.insert(hello.host()).second)
      unlisted.push_back(hello.host());
  }
  const auto add = [&](const std::vector<std::string>& hosts, F finding) {
    finding.mutable_hosts()->Add(hosts.begin(), hosts.end());
    if (!hosts.empty()) findings.push_back(finding);
    return hosts.empty();
  };
  add(unlisted,
      configuration(F::WARNING, "Hosts that --expect-hosts does not list",
                    "They are tested too. To leave them out, remove them from the launcher's "
                    "hostfile, or give `submit` --hosts. Or else check --node-name."));
  return add(missing,
             configuration(
                 F::ERROR, "Hosts of --expect-hosts that are not in the run",
                 "Check that they are up, and are in the launcher's hostfile or have a worker."));
}

void judge_gpus(const Hardware& hardware, const Members& members, Findings& findings) {
  F busy =
      configuration(F::WARNING, "",
                    "End them: they take memory and time, and their faults can stop this run too.");
  F display = configuration(F::WARNING, "A display's watchdog ends kernels that run for long",
                            "Use a GPU that drives no display, or stop the display server.");
  std::set<std::uint32_t> processes;
  for (const Member& member : members) {
    const auto gpu = hardware.devices().find(member.device);
    if (gpu == hardware.devices().end()) continue;
    if (gpu->second.info.display_watchdog()) accuse(display, {member});
    if (!gpu->second.processes.empty()) accuse(busy, {member});
    processes.insert(gpu->second.processes.begin(), gpu->second.processes.end());
  }
  busy.set_summary("Other processes use the GPU");
  busy.set_error(fmt::format("pid {}", fmt::join(processes, ", ")));
  for (const F& finding : {busy, display}) {
    if (!finding.hosts().empty()) findings.push_back(finding);
  }
}

// NCCL connects the GPUs of a host through it wherever they have no direct path.
void judge_shared_memory(std::span<const pb::Hello> hellos, Findings& findings) {
  std::map<std::string, int> replicas;
  for (const pb::Hello& hello : hellos) replicas[hello.host()] += hello.slots_size();
  F finding = configuration(
      F::WARNING, fmt::format("Less than {} is free in /dev/shm", format_bytes(kLeastShmBytes)),
      "Give NCCL 1 GiB there: docker run --shm-size=1g, or in Kubernetes an emptyDir in memory.");
  for (const pb::Hello& hello : hellos) {
    if (hello.backend() == "cuda" && replicas[hello.host()] > 1 && hello.has_free_shm_bytes() &&
        hello.free_shm_bytes() < kLeastShmBytes)
      add_host(finding, hello.host());
  }
  if (!finding.hosts().empty()) findings.push_back(finding);
}

void judge_own_gpus(const Members& members, const Expectations& expected, Findings& findings) {
  F none = configuration(
      F::ERROR, fmt::format("No GPU, and {} is for testing GPUs", expected.own_gpus_for),
      "Check the driver and the job's access to the GPUs, or give --backend cpu.");
  F shared = configuration(
      F::ERROR,
      fmt::format("More ranks than GPUs, and {} needs a GPU for each", expected.own_gpus_for),
      "Look for a missing GPU. To share GPUs on purpose, give --replicas.");
  std::set<std::string> taken;
  for (const Member& member : members) {
    if (member.device.empty()) continue;
    if (!is_gpu(member.device)) {
      if (!expected.cpu_counts) add_host(none, member.host);
    } else if (!taken.insert(member.device).second && !expected.may_share) {
      add_host(shared, member.host);
    }
  }
  for (const F& finding : {none, shared}) {
    if (!finding.hosts().empty()) findings.push_back(finding);
  }
}

}  // namespace

std::vector<std::string> missing_hosts(const std::vector<std::string>& expected,
                                       std::span<const pb::Hello> hellos) {
  return compare_hosts(expected, hellos).missing;
}

std::size_t count_gpus(std::span<const pb::Hello> hellos, const Expectations& expected) {
  std::size_t count = 0;
  for (const auto& [host, devices] : gpus_by_host(hellos, expected)) count += devices.size();
  return count;
}

Findings judge_preflight(std::span<const pb::Hello> hellos, const Hardware& hardware,
                         const Members& members, const Expectations& expected) {
  Findings findings;
  judge_workers(hellos, findings);
  bool whole = findings.empty() && !contains(hellos, "", &pb::Hello::version);
  if (expected.hosts) whole = judge_host_list(hellos, *expected.hosts, findings) && whole;
  // A worker that is missing or has no device is a finding already, and explains the count.
  if (whole) judge_gpu_count(hellos, expected, findings);
  if (findings.empty() && !expected.own_gpus_for.empty())
    judge_own_gpus(members, expected, findings);
  append(findings, judge_versions(hardware));
  judge_gpus(hardware, members, findings);
  judge_shared_memory(hellos, findings);
  return findings;
}

}  // namespace shakedown
