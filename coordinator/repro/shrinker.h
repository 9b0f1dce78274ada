#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "coordinator/repro/reductions.h"

namespace shakedown {

// Looks for the smallest workload that fails in the same layer. It proposes, and is told how each
// proposal fared. A reduction that has lost the failure once is not proposed again.
class Shrinker {
 public:
  // If `packing` is set and DataParallel's packing explains a fault in that layer, the first
  // proposal is the smallest workload in which it still would.
  Shrinker(const pb::Train& train, std::uint32_t replicas, std::string layer, bool packing);

  // Up to that many, the most promising first. None once nothing smaller is left to try.
  std::vector<SmallerCase> propose(std::size_t most);

  // Of proposals that were made together, only the first that fails is taken.
  void record(const SmallerCase& proposal, bool fails_alike);

  const FailingCase& smallest() const { return smallest_; }

 private:
  FailingCase predict() const;

  FailingCase smallest_;
  std::string layer_;
  std::set<std::string> lost_;
  bool predicting_;
  bool taken_ = false;  // One of the latest proposals.
  bool done_ = false;
};

}  // namespace shakedown
