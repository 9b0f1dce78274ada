// What can be judged before anything runs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

struct Expectations {
  std::optional<std::uint32_t> gpus;  // In the whole run.
  bool cpu_counts = false;            // The CPU was asked for, and each replica stands for a GPU.
  std::optional<std::vector<std::string>> hosts;
  std::string own_gpus_for;  // A suite that needs a GPU for each replica.
  bool may_share = false;    // --replicas was given.
  std::vector<pb::LeftOutHost> left_out;
};

// Those of `expected` that no worker is on. Both functions throw InputError if one is ambiguous.
std::vector<std::string> missing_hosts(const std::vector<std::string>& expected,
                                       std::span<const pb::Hello> hellos);

// What --expect-gpus is compared with.
std::size_t count_gpus(std::span<const pb::Hello> hellos, const Expectations& expected);

// `hellos` is by rank; that of a worker which never came has no version. Each finding names hosts.
Findings judge_preflight(std::span<const pb::Hello> hellos, const Hardware& hardware,
                         const Members& members, const Expectations& expected);

// The part of that which compares the driver and the libraries with each other, the GPU's
// architecture, and the other hosts. Hosts with the same mismatch share a finding.
Findings judge_versions(const Hardware& hardware);

}  // namespace shakedown
