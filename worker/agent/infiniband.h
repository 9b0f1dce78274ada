#pragma once

#include <filesystem>

#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Adds the state and the error counters of each port of each adapter, RoCE's too.
void read_infiniband(pb::Readings& readings,
                     const std::filesystem::path& adapters = "/sys/class/infiniband");

}  // namespace shakedown
