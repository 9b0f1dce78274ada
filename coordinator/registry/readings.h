#pragma once

#include <map>
#include <set>
#include <string>

#include "proto/fleet.pb.h"
#include "proto/pb.h"

namespace shakedown {

// The boards of a report, by the ids that it has for them.
using Boards = std::map<std::string, pb::FleetDevice*>;

// Several ids can be one board.
inline std::set<pb::FleetDevice*> distinct(const Boards& boards) {
  std::set<pb::FleetDevice*> all;
  for (const auto& [id, board] : boards) all.insert(board);
  return all;
}

// The error counters of a report, without a time. Those of a run come with the heat, and with the
// speeds that each device has by itself.
pb::DeviceReadings readings_of(const pb::Report& report, const Boards& boards, bool under_load);

}  // namespace shakedown
