// How many NVLinks each GPU should have up.
#pragma once

#include <bitset>
#include <map>
#include <string>

#include "coordinator/diagnosis/hardware/host_view.h"

namespace shakedown {

using NvlinkSet = std::bitset<64>;

NvlinkSet links_in_state(const pb::GpuCounters& counters, bool up);

// Whether its links lead to other GPUs, or for want of any those of its host's other GPUs do.
bool is_wired_directly(const HostView& host, const GpuView& gpu);

class NvlinkWiring {
 public:
  explicit NvlinkWiring(const HostViews& hosts);

  // At the start of the run; 0 if any number can be by design.
  int expected_links(const HostView& host, const GpuView& gpu) const;

  // Those that the best like GPU has up. A card can have connectors that no bridge uses.
  NvlinkSet usual_links(const GpuView& gpu) const;

 private:
  struct LinksOfModel {
    Peers counts;  // Of the GPUs that have any link up.
    NvlinkSet best;
  };

  std::map<std::string, LinksOfModel> models_;
};

}  // namespace shakedown
