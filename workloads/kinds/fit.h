#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

// Halves the sizes of a settled workload until a replica needs no more than `memory` bytes, or
// until nothing more can be halved. Returns what it has changed, as "train.batch=64".
std::string fit(pb::Workload& workload, std::uint64_t memory);

}  // namespace shakedown
