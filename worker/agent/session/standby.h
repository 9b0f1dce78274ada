// A worker of `shakedown serve`.
#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "worker/agent/replicas/inventory.h"

namespace shakedown {

using Say = std::function<void(const std::string&)>;

// Takes part in every run that it is assigned to, until `stop`, and connects again whenever
// it has lost the coordinator. Throws WrongToken.
void stand_by(const WorkerConfig& config, const pb::Invitation& coordinator,
              const std::stop_token& stop, const Say& say);

// Takes part in the run that the invitation names, or returns when that has ended unstarted.
// Throws std::runtime_error if the coordinator is refused or lost.
void stand_by_once(const WorkerConfig& config, const pb::Invitation& invitation,
                   const std::stop_token& stop);

}  // namespace shakedown
