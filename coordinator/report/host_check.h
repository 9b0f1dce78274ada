#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// The report of `shakedown health`: one host, its devices with their counters in `health.after`, a
// replica for each device, and the findings. Readings from the network may be anything.
pb::Report judge_host(const pb::Hello& readings);

struct HostCheckOptions {
  std::optional<std::uint32_t> expected_gpus;
  bool hardware_only = false;  // An error in a setting or in software is a warning.
};

pb::Report judge_host(const pb::Hello& readings, const HostCheckOptions& options);

// Such a report for a terminal. Its first line says the most, since schedulers keep only the start:
// "FAIL  ECC on node1 GPU 3: 1 uncorrectable memory error since the driver was loaded".
std::string describe_host_check(const pb::Report& report);

}  // namespace shakedown
