// What clients and the rest of the service ask of the registry.
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <ranges>

#include "base/hosts/known_hosts.h"
#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/registry/registry.h"
#include "coordinator/report/fleet_text.h"

namespace shakedown {
namespace {

constexpr int kEventsOfTheFleet = 100;
constexpr int kEventsOfOne = 1000;

Roster::Time current_time() { return google::protobuf::util::TimeUtil::GetCurrentTime(); }

// Bad ones come first, since somebody is looking after those in repair.
int urgency_of(pb::Concern::State state) {
  return state == pb::Concern::BAD ? 3 : state == pb::Concern::IN_REPAIR ? 2 : state;
}

template <class Subject>
bool is_more_urgent(const Subject& one, const Subject& other) {
  const auto rank = [](const Subject& own) {
    bool is_missing = false;
    if constexpr (std::is_same_v<Subject, pb::FleetHost>) is_missing = has_lost_its_worker(own);
    return std::tuple{urgency_of(own.state()), is_missing, own.repeat_offender()};
  };
  if (rank(one) != rank(other)) return rank(one) > rank(other);
  if (one.host() != other.host()) return strverscmp(one.host().c_str(), other.host().c_str()) < 0;
  if constexpr (std::is_same_v<Subject, pb::FleetDevice>) return one.index() < other.index();
  return false;
}

}  // namespace

void Registry::meet_worker(const std::string& host, const std::vector<std::string>& aliases) {
  const std::lock_guard lock(mutex_);
  roster_.begin(current_time());
  pb::FleetHost& own = roster_.host(host);
  if (own.has_last_seen() && !own.forgotten() && std::ranges::equal(own.aliases(), aliases)) return;
  own.mutable_aliases()->Assign(aliases.begin(), aliases.end());
  own.set_forgotten(false);
  *own.mutable_last_seen() = roster_.now();
  roster_.update(own);
}

void Registry::set_workers(const std::vector<pb::RunList::Host>& hosts) {
  std::map<std::string_view, const pb::RunList::Host*> connected;
  for (const pb::RunList::Host& host : hosts) connected[host.host()] = &host;
  const std::lock_guard lock(mutex_);
  roster_.begin(current_time());
  for (const auto& [name, known] : roster_.hosts()) {
    const auto found = connected.find(name);
    if (found == connected.end() && known.workers() == 0) continue;
    const pb::RunList::Host& now =
        found == connected.end() ? pb::RunList::Host::default_instance() : *found->second;
    pb::FleetHost& host = roster_.host(name);
    host.set_workers(now.workers());
    host.set_run_id(now.run_id());
    *host.mutable_last_seen() = roster_.now();
    if (now.workers() == 0) roster_.update(host);
  }
}

std::vector<pb::FleetHost> Registry::hosts() {
  const std::lock_guard lock(mutex_);
  return filtered(std::views::values(roster_.hosts()), [](const pb::FleetHost& host) {
    return !host.forgotten() || !host.handoffs().empty();
  });
}

std::vector<pb::LeftOutHost> Registry::left_out() {
  const std::lock_guard lock(mutex_);
  std::vector<pb::LeftOutHost> all;
  for (const auto& [name, host] : roster_.hosts()) {
    if (!host.left_out() || host.forgotten()) continue;
    pb::LeftOutHost& own = all.emplace_back();
    own.set_host(name);
    own.set_reason(fmt::format("It is {}: {}", name_state(host.state()), host.reason()));
    own.set_gpus(std::ranges::count_if(host.devices(), is_gpu));
  }
  return all;
}

void Registry::record_handoffs(const std::string& host, const std::vector<pb::Handoff>& handoffs,
                               const std::string& event) {
  const auto set = [&](const auto& list, const std::string& text) {
    const std::lock_guard lock(mutex_);
    roster_.begin(current_time());
    pb::FleetHost& own = roster_.host(host);
    std::vector<pb::Handoff> before(own.handoffs().begin(), own.handoffs().end());
    own.mutable_handoffs()->Assign(list.begin(), list.end());
    roster_.update(own);
    if (!text.empty()) roster_.note(own, pb::FleetEvent::HANDOFF, text);
    return before;
  };
  const std::vector<pb::Handoff> before = set(handoffs, "");
  try {
    save();
  } catch (const StoreError&) {
    set(before, "");
    throw;
  }
  if (!event.empty()) set(handoffs, event);
}

Registry::Subjects Registry::find(const std::string& name) {
  if (roster_.hosts().contains(name)) return {{&roster_.host(name)}, {}};
  if (pb::FleetDevice* device = roster_.find_device(name)) return {{}, {device}};
  KnownHosts known;
  for (const auto& [own, host] : roster_.hosts())
    known.add(own, {host.aliases().begin(), host.aliases().end()});
  const std::string host = known.match({name}).front();
  return host.empty() ? Subjects() : Subjects{{&roster_.host(host)}, {}};
}

std::optional<pb::FleetStatus> Registry::status(const std::string& name) {
  const std::lock_guard lock(mutex_);
  pb::FleetStatus status;
  std::function<bool(const pb::FleetEvent&)> is_shown = [](const auto& /*event*/) { return true; };
  if (name.empty()) {
    for (const auto& [own, host] : roster_.hosts()) {
      if (!host.forgotten()) *status.add_hosts() = host;
    }
    for (const auto& [number, device] : roster_.devices()) {
      if (!device.forgotten() && !roster_.hosts().at(device.host()).forgotten())
        *status.add_devices() = device;
    }
    status.mutable_warnings()->Add(warnings_.begin(), warnings_.end());
  } else if (Subjects found = find(name); !found.hosts.empty()) {
    const pb::FleetHost& host = *status.add_hosts() = *found.hosts[0];
    for (const pb::FleetDevice* device : roster_.devices_in(host.host()))
      trends_.describe(*status.add_devices() = *device);
    is_shown = [&host](const pb::FleetEvent& event) { return event.host() == host.host(); };
  } else if (!found.devices.empty()) {
    const pb::FleetDevice& device = *found.devices[0];
    trends_.describe(*status.add_devices() = device);
    *status.add_hosts() = roster_.host(device.host());
    is_shown = [&device](const auto& event) { return event.device_number() == device.number(); };
  } else {
    return std::nullopt;
  }
  for (const pb::FleetEvent& event : std::views::reverse(roster_.events())) {
    if (status.events_size() == (name.empty() ? kEventsOfTheFleet : kEventsOfOne)) break;
    if (is_shown(event)) *status.add_events() = event;
  }
  for (pb::FleetHost& host : *status.mutable_hosts()) {
    if (host.workers() > 0) *host.mutable_last_seen() = current_time();
  }
  const auto by_urgency = [](const auto* one, const auto* other) {
    return is_more_urgent(*one, *other);
  };
  std::stable_sort(status.mutable_hosts()->pointer_begin(), status.mutable_hosts()->pointer_end(),
                   by_urgency);
  std::stable_sort(status.mutable_devices()->pointer_begin(),
                   status.mutable_devices()->pointer_end(), by_urgency);
  return status;
}

}  // namespace shakedown
