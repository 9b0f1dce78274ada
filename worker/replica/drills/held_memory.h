#pragma once

#include <optional>
#include <string>

#include "worker/replica/device/device.h"

namespace shakedown {

// `memory` tests a share of what CUDA calls free. Where a GPU's memory is a NUMA node, the kernel's
// file cache can fill most of it, with no process to show for that. In tens of percent, so that
// many GPUs make few lines.
inline std::optional<std::string> describe_held_memory(const MemoryUse& use) {
  constexpr std::int64_t kOfContexts = std::int64_t{3} << 30;
  const std::int64_t held = use.total - use.free - use.own;
  if (held < kOfContexts || 10 * held < use.total) return std::nullopt;
  return "over " + std::to_string(10 * held / use.total * 10) +
         "% of a GPU's memory, which was not free. Other processes hold it, or on Grace the file "
         "cache (drop that with `sysctl vm.drop_caches=1`)";
}

}  // namespace shakedown
