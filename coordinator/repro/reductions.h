// The ways to make a workload smaller.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

struct FailingCase {
  pb::Train train;  // Spelt out; see workloads/graph/plain.h.
  std::uint32_t replicas = 1;
};

struct SmallerCase {
  std::string name;
  FailingCase result;
};

// Calls `visit` until it returns false, with the valid reductions that keep `layer` and whose names
// are not among `skipped`: fewer replicas, then fewer layers, then smaller shapes, each from the
// boldest down.
void for_each_reduction(const FailingCase& failing, const std::string& layer,
                        const std::set<std::string>& skipped,
                        const std::function<bool(SmallerCase)>& visit);

}  // namespace shakedown
