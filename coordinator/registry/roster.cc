#include "coordinator/registry/roster.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

using Concern = pb::Concern;
using Event = pb::FleetEvent;

constexpr int kMostCleared = 32;
constexpr std::uint32_t kFaultsOfARepeatOffender = 2;

bool is_same_trouble(const Concern& one, const Concern& other) {
  return one.key() == other.key() ||
         (one.source() == Concern::RUN && other.source() == Concern::RUN &&
          one.state() == other.state() && one.finding().kind() == other.finding().kind() &&
          one.retest().SerializeAsString() == other.retest().SerializeAsString() &&
          one.finding().seconds() <= other.finding().seconds());
}

bool is_a_fault(const Concern& concern) {
  return concern.state() == Concern::BAD && concern.source() != Concern::OPERATOR;
}

// The faults that one run or the health checks have found count as one.
template <class Subject>
bool has_a_fault_like(const Subject& subject, const Concern& concern) {
  const std::string origin = concern.key().substr(0, concern.key().find('/') + 1);
  return std::ranges::any_of(subject.concerns(), [&](const Concern& known) {
    return is_a_fault(known) && known.key().starts_with(origin);
  });
}

template <class Subject>
void set_state(Subject& subject, Concern::State state, const std::string& reason,
               const Roster::Time& now) {
  if (state != subject.state() || !subject.has_since()) *subject.mutable_since() = now;
  subject.set_state(state);
  subject.set_reason(reason);
  subject.set_repeat_offender(subject.fault_count() >= kFaultsOfARepeatOffender);
}

template <class Subject>
const Concern& worst_concern(const Subject& subject) {
  if (subject.concerns().empty()) return Concern::default_instance();
  return *std::ranges::max_element(subject.concerns(), {}, &Concern::state);
}

}  // namespace

Roster::Roster(Store::FleetRows stored) : events_(stored.events.begin(), stored.events.end()) {
  for (pb::FleetHost& host : stored.hosts) {
    host.clear_workers();
    host.clear_run_id();
    const std::string name = host.host();
    hosts_[name] = std::move(host);
  }
  for (const pb::FleetDevice& device : stored.devices) {
    devices_[device.number()] = device;
    for (const std::string& id : device.ids()) by_id_[lower_case(id)] = device.number();
    if (!device.serial().empty()) by_serial_[lower_case(device.serial())] = device.number();
    if (!device.removed()) by_host_[device.host()].insert(device.number());
  }
}

void Roster::begin(const Time& time, const std::string& run_id) {
  now_ = time;
  run_id_ = run_id;
}

pb::FleetHost& Roster::host(const std::string& name) {
  const auto [entry, fresh] = hosts_.try_emplace(name);
  if (fresh) {
    entry->second.set_host(name);
    update(entry->second);
  }
  return entry->second;
}

// Then one event is enough.
bool Roster::is_told_of_a_device(const pb::FleetHost& host, const Concern& concern) {
  return std::ranges::any_of(devices_in(host.host()), [&](const pb::FleetDevice* device) {
    return std::ranges::any_of(device->concerns(), [&](const Concern& own) {
      return own.key() == concern.key() && own.state() == concern.state();
    });
  });
}

template <class Subject>
void Roster::raise(Subject& subject, Concern concern) {
  if (contains(subject.cleared(), concern.key())) return;
  auto& all = *subject.mutable_concerns();
  auto known = std::ranges::find(all, concern.key(), &Concern::key);
  if (known == all.end())
    known =
        std::ranges::find_if(all, [&](const auto& one) { return is_same_trouble(one, concern); });
  const bool is_news =
      known == all.end() || known->key() != concern.key() || known->state() != concern.state();
  *concern.mutable_since() = is_news ? now_ : known->since();
  if (!is_news && known->SerializeAsString() == concern.SerializeAsString()) return;
  if (is_a_fault(concern) && !has_a_fault_like(subject, concern))
    subject.set_fault_count(subject.fault_count() + 1);
  (known == all.end() ? *all.Add() : *known) = concern;
  update(subject);
  if (is_news && !is_told_of_a_device(subject, concern))
    note(subject, Event::STATE,
         concern.reason() + (concern.provisional() ? "; the cause is not settled yet" : ""));
}

template <class Subject>
void Roster::end(Subject& subject, const Choice& is_ended, const std::string& why, bool withdrawn) {
  auto& all = *subject.mutable_concerns();
  for (int i = all.size() - 1; i >= 0; --i) {
    if (!is_ended(all[i])) continue;
    const Concern ended = all[i];
    all.DeleteSubrange(i, 1);
    if (withdrawn && is_a_fault(ended) && !has_a_fault_like(subject, ended))
      subject.set_fault_count(subject.fault_count() - 1);
    if (!withdrawn && ended.source() == Concern::RUN) subject.add_cleared(ended.key());
    if (subject.cleared_size() > kMostCleared) subject.mutable_cleared()->DeleteSubrange(0, 1);
    update(subject);
    if (!is_told_of_a_device(subject, ended))
      note(subject, Event::STATE, fmt::format("{}. This ends: {}", why, ended.reason()));
  }
}

template void Roster::raise(pb::FleetHost&, Concern);
template void Roster::raise(pb::FleetDevice&, Concern);
template void Roster::end(pb::FleetHost&, const Choice&, const std::string&, bool);
template void Roster::end(pb::FleetDevice&, const Choice&, const std::string&, bool);

void Roster::update(pb::FleetDevice& device) {
  const Concern& worst = worst_concern(device);
  set_state(device, worst.state(), worst.reason(), now_);
  device.set_declining(contains(device.concerns(), Concern::TREND, &Concern::source));
  changed_devices_.insert(device.number());
  update(host(device.host()));
}

void Roster::update(pb::FleetHost& host) {
  Concern::State state = worst_concern(host).state();
  std::string reason = worst_concern(host).reason();
  bool provisional = contains(host.concerns(), true, &Concern::provisional);
  host.clear_devices();
  for (const pb::FleetDevice* device : devices_in(host.host())) {
    if (device->forgotten()) continue;
    host.add_devices(device->device());
    provisional = provisional || contains(device->concerns(), true, &Concern::provisional);
    if (device->state() <= state) continue;
    state = device->state();
    reason = (is_gpu(device->device()) ? fmt::format("GPU {}: ", device->index()) : "") +
             device->reason();
  }
  set_state(host, state, reason, now_);
  host.set_left_out(state >= Concern::BAD || provisional);
  changed_hosts_.insert(host.host());
}

void Roster::note(const pb::FleetHost& host, Event::Kind kind, const std::string& text) {
  Event event;
  event.set_host(host.host());
  event.set_state(host.state());
  add(std::move(event), kind, text);
}

void Roster::note(const pb::FleetDevice& device, Event::Kind kind, const std::string& text) {
  Event event;
  event.set_host(device.host());
  event.set_device(device.device());
  event.set_device_number(device.number());
  event.set_state(device.state());
  add(std::move(event), kind, text);
}

void Roster::add(Event event, Event::Kind kind, const std::string& text) {
  *event.mutable_time() = now_;
  event.set_kind(kind);
  event.set_text(to_utf8(text));
  event.set_run_id(run_id_);
  new_events_.push_back(event);
  events_.push_back(std::move(event));
  if (std::ssize(events_) > Store::kMostEventsRead) events_.pop_front();
}

Store::FleetRows Roster::take_changes() {
  return {mapped(std::exchange(changed_hosts_, {}), [&](auto& name) { return hosts_.at(name); }),
          mapped(std::exchange(changed_devices_, {}), [&](auto own) { return devices_.at(own); }),
          std::exchange(new_events_, {})};
}

void Roster::give_back(const Store::FleetRows& changes) {
  for (const pb::FleetHost& host : changes.hosts) changed_hosts_.insert(host.host());
  for (const pb::FleetDevice& device : changes.devices) changed_devices_.insert(device.number());
  new_events_.insert(new_events_.begin(), changes.events.begin(), changes.events.end());
}

}  // namespace shakedown
