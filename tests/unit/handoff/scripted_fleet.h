// The service's side of the hand-off.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "coordinator/handoff/handoff.h"

namespace shakedown {

struct ScriptedFleet {
  // The hosts n0, n1 and so on.
  explicit ScriptedFleet(int count) {
    for (int n = 0; n < count; ++n)
      hosts["n" + std::to_string(n)].set_host("n" + std::to_string(n));
  }

  void set(const std::string& name, pb::Concern::State state) {
    pb::FleetHost& host = hosts.at(name);
    host.set_state(state);
    host.set_reason(state == pb::Concern::GOOD ? "" : "a \"wrong\" bit");
    host.mutable_since()->set_seconds(++changes);
  }

  // The record's state, with a star if the host may be out.
  std::string shown(const std::string& name, const std::string& target) const {
    for (const pb::Handoff& one : hosts.at(name).handoffs()) {
      if (one.target() == target)
        return pb::Handoff::State_Name(one.state()) + (one.may_be_out() ? "*" : "");
    }
    return "";
  }

  HandoffLinks links() {
    return {[this] {
              std::vector<pb::FleetHost> all;
              all.reserve(hosts.size());
              for (const auto& [name, host] : hosts) all.push_back(host);
              return all;
            },
            [this](const std::string& name, const auto& handoffs, const std::string& event) {
              if (!writable) throw std::runtime_error("the disk is full");
              hosts.at(name).mutable_handoffs()->Assign(handoffs.begin(), handoffs.end());
              if (!event.empty()) events.push_back(name + " " + event);
            },
            [](const std::string&) {}};
  }

  std::map<std::string, pb::FleetHost> hosts;
  std::vector<std::string> events;
  bool writable = true;
  int changes = 0;
};

}  // namespace shakedown
