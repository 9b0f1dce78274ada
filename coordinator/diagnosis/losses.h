// From workers that are gone, and who can still reach their hosts, to findings.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "coordinator/diagnosis/findings.h"

namespace shakedown {

struct WorkerState {
  std::string host;
  Members members;
  std::optional<std::string> loss;       // How the coordinator lost it.
  std::map<std::string, bool> answered;  // Whether its host then answered each of some others.
};

// By rank; the coordinator is on the host of rank 0. A host that others reach, and that one cannot,
// is not lost: the link between the two is.
Findings judge_losses(std::span<const WorkerState> workers);

}  // namespace shakedown
