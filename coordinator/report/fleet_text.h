// What `shakedown fleet` prints. All of it is printable, whatever names and reasons it has.
#pragma once

#include <string>

#include "proto/fleet.pb.h"
#include "proto/pb.h"

namespace shakedown {

// A fault that came later than this into a run needs a long retest.
inline constexpr double kSecondsOfALateFault = 600;

// "good", "in repair".
std::string name_state(pb::Concern::State state);

// A host that has only ever been part of a launch has no standing worker to lose.
inline bool has_lost_its_worker(const pb::FleetHost& host) {
  return host.workers() == 0 && host.has_last_seen();
}

// One line, without its time.
std::string describe_event(const pb::FleetEvent& event);

std::string describe_fleet(const pb::FleetStatus& fleet);
std::string describe_fleet_host(const pb::FleetStatus& status);
std::string describe_fleet_device(const pb::FleetStatus& status);

}  // namespace shakedown
