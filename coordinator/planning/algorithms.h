#pragma once

#include <map>
#include <span>
#include <string>

#include "proto/pb.h"
#include "proto/replica.pb.h"

namespace shakedown {

// See pb::Prepare.algorithms.
using Algorithms = std::map<std::string, std::uint32_t>;

// Chooses for the products that the replicas have timed, and returns those choices. A product's
// name includes its kind of device. `chosen` holds the run's choices, and an entry there never
// changes: a class keeps its speed, and an experiment repeats the very kernel that failed.
Algorithms choose_algorithms(std::span<const pb::Prepared> warm_ups, Algorithms& chosen);

}  // namespace shakedown
