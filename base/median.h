#pragma once

#include <algorithm>
#include <vector>

namespace shakedown {

// Which of the two middle values an even number of values gives. Callers take the one that a fault
// is less likely to have made: the lower of times, and the upper of power limits.
enum class Middle { lower, upper };

// The median's place among so many sorted values. There must be at least one.
inline std::size_t middle_of(std::size_t count, Middle middle) {
  return (middle == Middle::lower ? count - 1 : count) / 2;
}

template <class T>
T median(std::vector<T> values, Middle middle) {
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(middle_of(values.size(), middle));
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace shakedown
