#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// Whether every SM has taken part in a trial of `units`. It notes nothing in other workloads.
class SmCoverage {
 public:
  void add(const RoundRecord& record);

  // Tested on one device.
  std::optional<std::uint32_t> fewest() const;
  // Why the trial is no pass, if some device's SMs never all voted in one step.
  std::optional<std::string> find_doubt(const Members& members) const;

 private:
  struct Count {
    std::uint32_t tested = 0;
    std::uint32_t all = 0;
  };

  std::vector<Count> counts_;  // By rank.
};

}  // namespace shakedown
