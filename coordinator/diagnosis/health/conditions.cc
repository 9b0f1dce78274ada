#include <fmt/format.h>

#include <set>

#include "coordinator/diagnosis/health/health.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostGpus = 8;

std::string describe(const pb::DeviceInfo& gpu) {
  const pb::GpuHealth& health = gpu.health();
  std::set<std::string> reasons;
  for (const auto& [reason, samples] : health.throttled()) {
    if (reason != "idle") reasons.insert(reason);
  }
  const std::string heat = !health.has_max_celsius() ? "temperature and throttling unknown"
                           : reasons.empty()
                               ? fmt::format("{} C at most, not throttled", health.max_celsius())
                               : fmt::format("{} C at most, throttled ({})", health.max_celsius(),
                                             fmt::join(reasons, ", "));
  return fmt::format(
      "GPU {} of {}: {}, {}", gpu.index(), gpu.host(), heat,
      gpu.display_watchdog() ? "a display's watchdog ends long kernels" : "no display watchdog");
}

}  // namespace

void add_conditions(pb::Finding& finding, const Hardware& hardware, const Members& everyone) {
  if (finding.severity() != F::ERROR) return;
  std::set<std::string> listed;
  for (const std::uint32_t id :
       finding.replicas().empty() ? finding.suspects() : finding.replicas()) {
    const auto gpu = hardware.devices().find(everyone[id].device);
    if (gpu != hardware.devices().end() && is_gpu(gpu->first) && listed.size() < kMostGpus &&
        listed.insert(gpu->first).second)
      finding.add_conditions(describe(gpu->second.info));
  }
}

}  // namespace shakedown
