#include "coordinator/report/comparison/run_pair.h"

#include <fmt/format.h>

#include "base/hosts/host_names.h"
#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using RunDevice = ComparedRun::Device;

// Empty for what virtual and consumer GPUs give in the place of one.
std::string real_serial(const pb::DeviceInfo& device) {
  const std::string serial = lower_case(trim(device.serial()));
  const bool real = serial.find_first_not_of('0') != std::string::npos && serial != "n/a";
  return real ? serial : "";
}

std::string slot_of(const pb::DeviceInfo& device) {
  if (!is_gpu(device.device())) return "";
  const bool by_address = device.has_pci() && !device.limits().is_slice();
  return fmt::format("{}\n{}\n{}", canonical_host(device.host()), lower_case(device.pci()),
                     by_address ? 0 : device.index());
}

// Calls `join` for each two devices without a twin that alone have a key, which is not empty.
template <class Key, class Join>
void join_by(ComparedRun& before, ComparedRun& after, Key key_of, Join join) {
  std::unordered_map<std::string, std::array<std::vector<RunDevice*>, 2>> holders;
  for (ComparedRun* run : {&before, &after}) {
    for (RunDevice& device : run->devices) {
      if (const std::string key = key_of(*device.info); device.twin == nullptr && !key.empty())
        holders[key][run == &after ? 1 : 0].push_back(&device);
    }
  }
  for (const auto& [key, both] : holders) {
    if (both[0].size() == 1 && both[1].size() == 1) join(*both[0][0], *both[1][0]);
  }
}

void make_twins(RunDevice& first, RunDevice& second) {
  first.twin = &second;
  second.twin = &first;
  second.board = first.board;
}

}  // namespace

ComparedRun::ComparedRun(const pb::Report& whole) : report(whole) {
  for (const pb::HostResult& host : report.hosts())
    hosts.emplace(canonical_host(host.host()), &host);
  for (const pb::DeviceInfo& info : report.devices()) {
    if (by_id.emplace(info.device(), devices.size()).second) devices.push_back({.info = &info});
  }
  for (const pb::ReplicaResult& replica : report.replicas()) {
    replicas.emplace(replica.replica(), &replica);
    const auto found = by_id.find(replica.device());
    if (found == by_id.end()) continue;
    Device& device = devices[found->second];
    ++device.replicas;
    if (device.verdict == pb::PASS || replica.verdict() == pb::FAIL)
      device.verdict = replica.verdict();
  }
  for (Device& device : devices) {
    if (device.replicas == 0) device.verdict = pb::INCONCLUSIVE;
  }
}

const ComparedRun::Device* ComparedRun::device(const std::string& id) const {
  const auto found = by_id.find(id);
  return found == by_id.end() ? nullptr : &devices[found->second];
}

const ComparedRun::Device* ComparedRun::device_of(std::uint32_t replica) const {
  const auto found = replicas.find(replica);
  return found == replicas.end() ? nullptr : device(found->second->device());
}

const pb::HostResult* ComparedRun::host(const std::string& name) const {
  const auto found = hosts.find(canonical_host(name));
  return found == hosts.end() ? nullptr : found->second;
}

bool ComparedRun::is_finished() const { return !contains(report.inconclusive(), kUnfinished); }

// MIG slices, and the GPUs of a board that has several, share a serial, and so go by their UUIDs.
RunPair::RunPair(const pb::Report& first, const pb::Report& second) : before(first), after(second) {
  std::size_t boards = 0;
  for (ComparedRun* run : {&before, &after}) {
    for (RunDevice& device : run->devices) device.board = boards++;
  }
  const auto serial = [](const pb::DeviceInfo& one) {
    return one.limits().is_slice() ? "" : real_serial(one);
  };
  join_by(before, after, serial, make_twins);
  const auto uuid = [](const pb::DeviceInfo& one) {
    return is_gpu(one.device()) ? one.device() : "cpu:" + canonical_host(one.host());
  };
  join_by(before, after, uuid, [](RunDevice& one, RunDevice& other) {
    const std::string earlier = real_serial(*one.info);
    const std::string later = real_serial(*other.info);
    if (earlier.empty() || later.empty() || earlier == later) make_twins(one, other);
  });
  // A slice gets a new UUID when it is made anew.
  const auto slice = [](const pb::DeviceInfo& one) {
    const bool known = one.limits().is_slice() && !real_serial(one).empty();
    return known ? fmt::format("{}\n{}\n{}", real_serial(one), slot_of(one), one.model()) : "";
  };
  join_by(before, after, slice, make_twins);
  join_by(before, after, slot_of, [](RunDevice& one, RunDevice& other) {
    one.stand_in = &other;
    other.stand_in = &one;
  });
}

std::string name_compared(const pb::DeviceInfo& device) {
  return is_gpu(device.device()) ? name_part(device) : device.host() + " CPU";
}

std::string list_a_few(const std::vector<std::string>& items, std::size_t most) {
  if (items.size() <= most + 1) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(items | std::views::take(most), ", "),
                     with_commas(static_cast<std::int64_t>(items.size() - most)));
}

bool is_same_work(const pb::WorkloadResult& one, const pb::WorkloadResult& other) {
  if (one.fingerprint().empty() || other.fingerprint().empty())
    return name_of(one) == name_of(other);
  return one.fingerprint() == other.fingerprint();
}

}  // namespace shakedown
