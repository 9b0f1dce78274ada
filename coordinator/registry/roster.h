#pragma once

#include <deque>
#include <functional>
#include <set>

#include "coordinator/registry/readings.h"
#include "coordinator/registry/trends.h"
#include "coordinator/store/store.h"

namespace shakedown {

// The hosts and the boards, with their concerns, their states and their history. `Subject` is
// pb::FleetHost or pb::FleetDevice.
class Roster {
 public:
  using Time = google::protobuf::Timestamp;
  using Choice = std::function<bool(const pb::Concern&)>;

  explicit Roster(Store::FleetRows stored);

  // The time and the run that the following changes are entered under.
  void begin(const Time& time, const std::string& run_id = "");
  const Time& now() const { return now_; }

  // It enters one that is new. It saves no change by itself.
  pb::FleetHost& host(const std::string& name);
  // Enters the report's hosts and boards, and where each board is now.
  Boards enter(const pb::Report& report);

  // It takes the place of the concern that has its key, or that the same fault has raised before.
  template <class Subject>
  void raise(Subject& subject, pb::Concern concern);
  // `why` begins the event's text. A run that goes on cannot raise them again, unless it has
  // `withdrawn` them itself.
  template <class Subject>
  void end(Subject& subject, const Choice& is_ended, const std::string& why,
           bool withdrawn = false);

  void note(const pb::FleetHost& host, pb::FleetEvent::Kind kind, const std::string& text);
  void note(const pb::FleetDevice& device, pb::FleetEvent::Kind kind, const std::string& text);
  // Work out its state again, and have it saved.
  void update(pb::FleetHost& host);
  void update(pb::FleetDevice& device);

  const std::map<std::string, pb::FleetHost>& hosts() const { return hosts_; }
  DevicesByNumber& devices() { return devices_; }
  const DevicesByNumber& devices() const { return devices_; }
  std::vector<pb::FleetDevice*> devices_in(const std::string& host);
  // By UUID or serial, in any letter case; null if there is none.
  pb::FleetDevice* find_device(const std::string& name);
  const std::deque<pb::FleetEvent>& events() const { return events_; }  // The oldest first.

  bool has_changes() const {
    return !changed_hosts_.empty() || !changed_devices_.empty() || !new_events_.empty();
  }
  // What is not saved yet. If saving it fails, it is given back.
  Store::FleetRows take_changes();
  void give_back(const Store::FleetRows& changes);

 private:
  pb::FleetDevice& identify(const pb::DeviceInfo& seen, const std::string& serial);
  void move(pb::FleetDevice& device, const std::string& host);
  bool is_told_of_a_device(const pb::FleetHost& host, const pb::Concern& concern);
  bool is_told_of_a_device(const pb::FleetDevice& /*device*/, const pb::Concern& /*concern*/) {
    return false;
  }
  void add(pb::FleetEvent event, pb::FleetEvent::Kind kind, const std::string& text);

  std::map<std::string, pb::FleetHost> hosts_;
  DevicesByNumber devices_;
  std::map<std::string, std::uint32_t> by_id_;  // These two are in lower case.
  std::map<std::string, std::uint32_t> by_serial_;
  std::map<std::string, std::set<std::uint32_t>> by_host_;
  std::deque<pb::FleetEvent> events_;
  Time now_;
  std::string run_id_;
  std::set<std::string> changed_hosts_;
  std::set<std::uint32_t> changed_devices_;
  std::vector<pb::FleetEvent> new_events_;
};

}  // namespace shakedown
