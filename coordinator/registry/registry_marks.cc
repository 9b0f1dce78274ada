// The states that an operator sets.
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "base/errors.h"
#include "base/hosts/host_names.h"
#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/registry/registry.h"
#include "coordinator/report/fleet_text.h"

namespace shakedown {
namespace {

constexpr std::size_t kLongestMark = 500;
constexpr std::size_t kLongestUser = 64;

std::string describe_mark(const pb::FleetMark& mark) {
  return fmt::format(
      "{} has {}{}{}",
      mark.user().empty() ? "An operator" : to_utf8(mark.user().substr(0, kLongestUser)),
      mark.forget() ? "removed it from the fleet" : "marked it as " + name_state(mark.state()),
      mark.reason().empty() ? "" : ": ", mark.reason());
}

}  // namespace

template <class Subject>
void Registry::set_by_hand(Subject& subject, const pb::FleetMark& mark, bool has_a_gpu) {
  const std::string words = describe_mark(mark);
  if (mark.forget()) {
    subject.set_forgotten(true);
    roster_.update(subject);
    return roster_.note(subject, pb::FleetEvent::STATE, words);
  }
  if (mark.state() != pb::Concern::GOOD) {
    pb::Concern concern;
    concern.set_state(mark.state());
    concern.set_source(pb::Concern::OPERATOR);
    concern.set_key("operator/");
    concern.set_run_id(roster_.host(subject.host()).run_id());  // That one is no retest.
    concern.set_reason(words);
    concern.mutable_retest()->set_on_gpu(has_a_gpu);
    roster_.raise(subject, concern);
  }
}

pb::FleetStatus Registry::mark(const pb::FleetMark& mark) {
  if (!pb::Concern::State_IsValid(mark.state())) throw InputError("there is no such state");
  if (mark.names().empty()) throw InputError("name a host or a device");
  if (mark.reason().size() > kLongestMark)
    throw InputError(fmt::format("a reason can have at most {} bytes", kLongestMark));
  std::unique_lock lock(mutex_);
  Subjects named;
  for (const std::string& entry : mark.names()) {
    HostList list("localhost");
    const bool is_one = roster_.hosts().contains(entry) || roster_.find_device(entry) != nullptr;
    if (!is_one) list.add_list(entry);
    for (const std::string& name : is_one ? std::vector{entry} : list.names()) {
      const Subjects found = find(name);
      if (found.hosts.empty() && found.devices.empty())
        throw InputError("there is no host or device " + quote(name));
      append(named.hosts, found.hosts);
      append(named.devices, found.devices);
    }
  }

  roster_.begin(google::protobuf::util::TimeUtil::GetCurrentTime());
  // The concerns that would outweigh the new state end, and so does an earlier mark.
  const Roster::Choice gives_way = [&](const pb::Concern& one) {
    return !mark.forget() && (one.source() == pb::Concern::OPERATOR || one.state() > mark.state() ||
                              (one.provisional() && mark.state() < pb::Concern::BAD));
  };
  const std::string why = describe_mark(mark);
  const auto clear = [&](pb::FleetDevice& device) {
    if (device.declining() && mark.state() == pb::Concern::GOOD && !mark.forget())
      *device.mutable_trends_since() = roster_.now();
    roster_.end(device, gives_way, why);
  };
  for (pb::FleetHost* host : named.hosts) {
    roster_.end(*host, gives_way, why);
    for (pb::FleetDevice* device : roster_.devices_in(host->host())) clear(*device);
    set_by_hand(*host, mark, std::ranges::any_of(host->devices(), is_gpu));
  }
  for (pb::FleetDevice* device : named.devices) {
    const auto is_only_of_it = [&](const pb::Concern& one) {
      return gives_way(one) && !device->removed() &&
             std::ranges::all_of(roster_.devices_in(device->host()), [&](const auto* other) {
               return (other == device) ==
                      contains(other->concerns(), one.key(), &pb::Concern::key);
             });
    };
    roster_.end(roster_.host(device->host()), is_only_of_it, why);
    clear(*device);
    set_by_hand(*device, mark, is_gpu(device->device()));
  }
  pb::FleetStatus status;
  for (const pb::FleetHost* host : named.hosts) *status.add_hosts() = *host;
  for (const pb::FleetDevice* device : named.devices) *status.add_devices() = *device;
  lock.unlock();
  save();
  return status;
}

}  // namespace shakedown
