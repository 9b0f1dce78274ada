#pragma once

#include <span>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/replica.pb.h"

namespace shakedown {

struct MemoryShare {
  std::uint64_t bytes = 0;
  double covered_percent = 0;  // Of its device's free memory, by all of the trial that are on it.
};

// How much each member of a `memory` trial is to test. `sharers` counts, for each, the replicas of
// the whole run on its GPU.
std::vector<MemoryShare> share_memory(const pb::Memory& spec, const Members& members,
                                      std::span<const pb::Prepared> warm_ups,
                                      std::span<const int> sharers);

}  // namespace shakedown
