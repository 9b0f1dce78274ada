// Tells the ports that carry the GPUs' traffic from those for storage and management.
#pragma once

#include "coordinator/diagnosis/hardware/host_view.h"

namespace shakedown {

// Sets the `ports` of each.
void find_fabric_ports(HostViews& hosts);

}  // namespace shakedown
