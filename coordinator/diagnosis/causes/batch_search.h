// The search for the largest batch with which a failing workload passes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

#include "coordinator/diagnosis/causes/experiment.h"

namespace shakedown {

// What others than the replica hold of a device, if that is more than the libraries would.
std::optional<std::int64_t> memory_of_others(const pb::MemoryUse& memory);

// The largest batch up to `batch` whose tensors fit in `bytes`, or 0. With `cudnn`, they must also
// keep to the 2^31 - 1 elements that cuDNN takes in all layers but convolutions.
std::int64_t estimate_batch(const pb::Train& train, std::uint32_t replicas, std::int64_t batch,
                            std::int64_t bytes, bool cudnn);

struct BatchBounds {
  std::int64_t passes = 0;  // 0 if none is known to.
  std::int64_t fails = 0;

  // The last ten-thousandth of a large batch is not worth its trials.
  bool have_met() const { return fails - passes <= std::max<std::int64_t>(1, passes / 10'000); }
};

// Tries `guess`, goes down in growing strides until a batch passes, and then halves the bounds
// until they meet or `passes` gives no answer. No batch below `least` is tried.
BatchBounds search_batch(std::int64_t least, std::int64_t fails, std::int64_t guess,
                         const std::function<std::optional<bool>(std::int64_t)>& passes);

}  // namespace shakedown
