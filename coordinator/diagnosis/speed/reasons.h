// What the telemetry and NCCL's log say about why something is slow.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/hardware/paths.h"

namespace shakedown {

// Where a measurement spends its time.
enum class Area { device, host_link, peer_links, network };

using AreaFindings = std::vector<std::pair<Area, pb::Finding>>;

// Of the traffic among these.
Area area_between(const Members& members, const Topology& topology);
Area area_of(const pb::Measurement& measurement, const Members& of, const Topology& topology);

struct SlowReason {
  enum class Id {
    other_processes,
    power_limit,
    heat,
    locked_clocks,
    pcie_link,
    sockets,
    no_imex,
    no_peer_access,
    no_gpudirect,
    acs,
  };

  Id id{};
  Members members;   // Those that it holds for.
  std::string text;  // With the figures of the first of them.

  // Whether it lies in the set-up, and not in the hardware.
  bool is_a_setting() const { return id != Id::heat && id != Id::pcie_link; }
  const char* action() const;
};

// How NCCL connected the replicas of a trial, by their ids.
using Connections = std::map<std::uint32_t, pb::Finished>;

class SlowReasons {
 public:
  // All three outlive it.
  SlowReasons(const Hardware& hardware, const Topology& topology, const Connections& connections)
      : hardware_(hardware), topology_(topology), connections_(connections) {}

  // The first that holds for any of these, who ran together.
  std::optional<SlowReason> find(Area area, const Members& members) const;
  std::optional<SlowReason> test(SlowReason::Id id, const Members& members) const;

 private:
  // Empty if it does not hold.
  std::string describe(SlowReason::Id id, const Member& member) const;

  const Hardware& hardware_;
  const Topology& topology_;
  const Connections& connections_;
};

// Gives a finding about speed the reason as its explanation, its action and, for a setting, its
// cause.
void explain_by(pb::Finding& finding, const SlowReason& reason);

}  // namespace shakedown
