#include "worker/agent/session/health_checks.h"

#include "base/waiting.h"
#include "worker/agent/session/host_reading.h"

namespace shakedown {

HealthChecks::HealthChecks(const WorkerConfig& config, std::function<void(pb::Hello)> report) {
  if (config.backend != "cuda" || config.position.local_rank != 0 || config.health_interval <= 0ms)
    return;
  thread_ = std::jthread([config, send = std::move(report)](const std::stop_token& stop) {
    do {
      pb::Hello hello = read_host_apart(config, kHealthTimeout, stop);
      if (!stop.stop_requested()) send(std::move(hello));
    } while (sleep_unless_stopped(stop, config.health_interval));
  });
}

}  // namespace shakedown
