#include <linux/capability.h>
#include <sys/resource.h>

#include <fstream>
#include <string>

#include "worker/agent/sensors/host_sensors.h"

namespace shakedown {
namespace {

bool may_lock_any_amount(const std::filesystem::path& root) {
  std::ifstream status(root / "proc/self/status");
  if (!status) status.open("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::uint64_t held = 0; word == "CapEff:" && status >> std::hex >> held)
      return (held >> CAP_IPC_LOCK & 1) != 0;
  }
  return false;
}

}  // namespace

void raise_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

std::optional<std::uint64_t> locked_memory_limit(const std::filesystem::path& root) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
      may_lock_any_amount(root))
    return std::nullopt;
  return limit.rlim_cur;
}

}  // namespace shakedown
