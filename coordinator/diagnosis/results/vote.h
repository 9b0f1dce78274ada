#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace shakedown {

// One computation of a value that ought to be the same every time.
struct ReplicaValue {
  std::uint32_t replica = 0;
  std::uint64_t value = 0;
};

// Both are empty if all values agree.
struct Vote {
  std::vector<std::size_t> outvoted;    // Values, of replicas that are certainly at fault.
  std::vector<std::uint32_t> suspects;  // Replicas that disagree, with no majority among them.
};

// Counts replicas, not values: repeating a wrong value does not make it right. A replica that
// disagrees with itself is at fault; so is one against a strict majority of those that do not.
Vote vote(std::span<const ReplicaValue> values);

}  // namespace shakedown
