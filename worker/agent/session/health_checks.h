#pragma once

#include <functional>
#include <thread>

#include "proto/control.pb.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {

// While it lives, it reads the host as `shakedown health` does: at once, and then at
// `health_interval`. Only one worker of a host does so, and none on the CPU. Its end does not wait
// for a driver that hangs.
class HealthChecks {
 public:
  HealthChecks(const WorkerConfig& config, std::function<void(pb::Hello)> report);

 private:
  std::jthread thread_;
};

}  // namespace shakedown
