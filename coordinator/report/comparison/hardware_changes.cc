// The hosts and devices that came, went, moved or changed their verdicts.
#include <algorithm>
#include <tuple>

#include "base/hosts/host_names.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/comparison/run_pair.h"

namespace shakedown {
namespace {

constexpr const char* kAbsentHost = "ABSENT";

using DeviceChange = Comparison::Device::Change;

// Whether the host has fewer GPUs than before, and the second run did not only use fewer.
bool has_lost_a_gpu(const RunPair& runs, const std::string& host,
                    const std::map<std::string, int>& more_gpus) {
  const pb::HostResult* earlier = runs.before.host(host);
  const pb::HostResult* later = runs.after.host(host);
  if (earlier == nullptr || later == nullptr || more_gpus.at(canonical_host(host)) >= 0)
    return false;
  const int on_the_bus = later->topology().gpus_size();
  return on_the_bus == 0 || on_the_bus < earlier->topology().gpus_size();
}

bool has_moved(const pb::DeviceInfo& before, const pb::DeviceInfo& after) {
  return canonical_host(before.host()) != canonical_host(after.host()) ||
         (before.has_pci() && after.has_pci() &&
          lower_case(before.pci()) != lower_case(after.pci()));
}

}  // namespace

void compare_hosts(const RunPair& runs, Comparison& comparison) {
  std::map<std::string, Comparison::Host> all;
  for (const auto& [run, state] : {std::pair{&runs.before, &Comparison::Host::before},
                                   {&runs.after, &Comparison::Host::after}}) {
    const auto entry = [&](const std::string& name) -> Comparison::Host& {
      const Comparison::Host unseen{name, kAbsentHost, kAbsentHost};
      return all.try_emplace(canonical_host(name), unseen).first->second;
    };
    for (const pb::LeftOutHost& host : run->report.left_out())
      entry(host.host()).*state = "LEFT_OUT";
    for (const pb::HostResult& host : run->report.hosts())
      entry(host.host()).*state = pb::Verdict_Name(host.verdict());
  }
  for (auto& [name, host] : all) {
    if (host.before == host.after) {
      ++comparison.same_hosts;
      continue;
    }
    // In a run that goes on, no host has passed yet.
    const bool undecided = host.after == "INCONCLUSIVE" && !runs.after.is_finished();
    host.worse = host.before == "PASS" && host.after != kAbsentHost && !undecided;
    host.worse |= host.before == "INCONCLUSIVE" && host.after == "FAIL";
    comparison.hosts.push_back(host);
  }
  std::ranges::stable_sort(comparison.hosts, {}, [](const Comparison::Host& host) {
    return std::tuple(!host.worse, host.after != "FAIL", host.after, host.before);
  });
}

void compare_devices(const RunPair& runs, Comparison& comparison) {
  const auto add = [&](DeviceChange change, const ComparedRun::Device* before,
                       const ComparedRun::Device* after) -> Comparison::Device& {
    return comparison.devices.emplace_back(
        Comparison::Device{.change = change,
                           .before = before != nullptr ? before->info : nullptr,
                           .after = after != nullptr ? after->info : nullptr,
                           .verdict_before = before != nullptr ? before->verdict : pb::INCONCLUSIVE,
                           .verdict_after = after != nullptr ? after->verdict : pb::INCONCLUSIVE});
  };
  std::map<std::string, int> more_gpus;  // By host.
  for (const auto& [run, sign] : {std::pair{&runs.before, -1}, {&runs.after, 1}}) {
    for (const ComparedRun::Device& device : run->devices)
      more_gpus[canonical_host(device.info->host())] += is_gpu(device.info->device()) ? sign : 0;
  }
  for (const ComparedRun::Device& device : runs.before.devices) {
    if (!is_gpu(device.info->device())) continue;
    if (device.stand_in != nullptr) {
      add(DeviceChange::replaced, &device, device.stand_in);
    } else if (device.twin == nullptr) {
      Comparison::Device& gone = add(DeviceChange::went, &device, nullptr);
      gone.with_its_host = runs.after.host(device.info->host()) == nullptr;
      gone.worse = runs.after.is_finished() && has_lost_a_gpu(runs, device.info->host(), more_gpus);
    } else {
      if (has_moved(*device.info, *device.twin->info))
        add(DeviceChange::moved, &device, device.twin);
      const bool undecided = device.twin->verdict == pb::INCONCLUSIVE && !runs.after.is_finished();
      if (device.verdict != device.twin->verdict && !undecided)
        add(DeviceChange::verdict, &device, device.twin).worse =
            device.verdict == pb::PASS || device.twin->verdict == pb::FAIL;
    }
  }
  for (const ComparedRun::Device& device : runs.after.devices) {
    if (is_gpu(device.info->device()) && device.twin == nullptr && device.stand_in == nullptr)
      add(DeviceChange::came, nullptr, &device).with_its_host =
          runs.before.host(device.info->host()) == nullptr;
  }
  std::ranges::stable_sort(comparison.devices, {}, [](const Comparison::Device& device) {
    return std::tuple(!device.worse, device.verdict_after != pb::FAIL, device.change);
  });
}

}  // namespace shakedown
