// What a report holds against hosts and devices, and what it clears. docs/fleet.md has the rules.
#pragma once

#include <string>
#include <vector>

#include "proto/fleet.pb.h"
#include "proto/pb.h"

namespace shakedown {

struct Charge {
  std::string host;
  std::string device;  // Empty if it is against the host.
  pb::Concern concern;
};

// The start of the keys of a run's concerns. It stays the same when a new launch resumes the run.
std::string key_prefix_of(const pb::Report& report);

// Those against devices come first.
std::vector<Charge> charges_of_run(const pb::Report& report, bool is_over);
std::vector<Charge> charges_of_check(const pb::Report& report);

// What a run lacks to be a retest for the concern, as "a gemm workload"; empty if nothing.
std::string lack_of_retest(const pb::Concern& concern, const pb::Report& report);

}  // namespace shakedown
