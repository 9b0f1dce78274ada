// Which board a report means, and where each board is.
#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/registry/roster.h"

namespace shakedown {
namespace {

// Virtual GPUs and some boards answer with zeros or "N/A".
bool is_real_serial(const std::string& serial) {
  return serial.find_first_of("123456789") != std::string::npos;
}

bool has_the_slot_of(const pb::FleetDevice& one, const pb::FleetDevice& other) {
  if (!is_gpu(one.device()) || !is_gpu(other.device())) return false;
  if (!one.pci().empty() && !other.pci().empty())
    return lower_case(one.pci()) == lower_case(other.pci());
  return one.has_index() && other.has_index() && one.index() == other.index();
}

// A burn-in can last for hours after it has let a host go or has paused, and boards move meanwhile.
std::set<std::string> hosts_out_of_sight(const pb::Report& report) {
  const auto& pauses = report.schedule().pauses();
  const bool is_paused = !pauses.empty() && !pauses.rbegin()->has_ended();
  std::set<std::string> hosts;
  for (const pb::HostResult& result : report.hosts()) {
    if (is_paused || result.released()) hosts.insert(result.host());
  }
  return hosts;
}

}  // namespace

pb::FleetDevice* Roster::find_device(const std::string& name) {
  for (const auto* index : {&by_id_, &by_serial_}) {
    if (const auto found = index->find(lower_case(name)); found != index->end())
      return &devices_.at(found->second);
  }
  return nullptr;
}

std::vector<pb::FleetDevice*> Roster::devices_in(const std::string& host) {
  return mapped(by_host_[host], [&](std::uint32_t number) { return &devices_.at(number); });
}

pb::FleetDevice& Roster::identify(const pb::DeviceInfo& seen, const std::string& serial) {
  pb::FleetDevice* known = serial.empty() ? nullptr : find_device(serial);
  if (known == nullptr) known = find_device(seen.device());
  if (known != nullptr && !serial.empty() && !known->serial().empty() &&
      lower_case(known->serial()) != lower_case(serial))
    known = nullptr;
  const std::uint32_t number = known != nullptr   ? known->number()
                               : devices_.empty() ? 1
                                                  : devices_.rbegin()->first + 1;
  pb::FleetDevice& device = devices_[number];
  device.set_number(number);
  by_id_[lower_case(seen.device())] = number;
  if (!serial.empty()) by_serial_[lower_case(serial)] = number;
  if (contains(device.ids(), seen.device()) && (serial.empty() || serial == device.serial()))
    return device;
  if (!contains(device.ids(), seen.device())) device.add_ids(seen.device());
  if (!serial.empty()) device.set_serial(serial);
  changed_devices_.insert(number);
  return device;
}

// An empty `host` says that it has left, and nobody knows for where.
void Roster::move(pb::FleetDevice& device, const std::string& host) {
  const std::string before = device.host();
  by_host_[before].erase(device.number());
  const bool was_removed = device.removed();
  if (!before.empty() && !was_removed) {
    note(device, pb::FleetEvent::MOVE,
         host.empty() ? "Another board has taken its slot" : "It has moved to " + host);
  }
  device.set_removed(host.empty());
  if (!host.empty()) {
    device.set_host(host);
    by_host_[host].insert(device.number());
    if (!before.empty())
      note(device, pb::FleetEvent::MOVE,
           before == host ? "It is back" : "It has come from " + before);
  }
  if (!before.empty()) update(this->host(before));
  update(device);
}

Boards Roster::enter(const pb::Report& report) {
  const std::set<std::string> released = hosts_out_of_sight(report);
  for (const pb::HostResult& result : report.hosts()) {
    // A name that --expect-hosts has misspelt is no host.
    if (result.verdict() != pb::FAIL && !hosts_.contains(result.host()) &&
        !contains(report.replicas(), result.host(), &pb::ReplicaResult::host))
      continue;
    pb::FleetHost& own = host(result.host());
    if (own.forgotten() && !released.contains(result.host())) {
      own.set_forgotten(false);
      update(own);
    }
  }
  std::map<std::string, std::set<std::string>> hosts_of_serial;
  for (const pb::DeviceInfo& seen : report.devices())
    hosts_of_serial[seen.serial()].insert(seen.host());
  Boards boards;
  std::set<pb::FleetDevice*> present;
  for (const pb::DeviceInfo& seen : report.devices()) {
    if (seen.device().empty() || seen.host().empty()) continue;
    const bool has_serial =
        is_real_serial(seen.serial()) && hosts_of_serial[seen.serial()].size() == 1;
    pb::FleetDevice& device = identify(seen, has_serial ? seen.serial() : "");
    boards[seen.device()] = &device;
    if ((released.contains(seen.host()) && !device.host().empty()) ||
        !present.insert(&device).second)
      continue;
    device.set_device(seen.device());
    if (!seen.model().empty() && (device.model().empty() || !seen.device().starts_with("MIG-")))
      device.set_model(seen.model());
    device.set_pci(seen.pci());
    if (seen.has_index()) device.set_index(seen.index());
    *device.mutable_last_seen() = now_;
    if (device.forgotten()) {
      device.set_forgotten(false);
      update(device);
    }
    if (device.host() != seen.host() || device.removed()) move(device, seen.host());
  }
  for (const pb::FleetDevice* device : present) {
    for (pb::FleetDevice* other : devices_in(device->host())) {
      if (!present.contains(other) && has_the_slot_of(*device, *other)) move(*other, "");
    }
  }
  return boards;
}

}  // namespace shakedown
