// Vectors made from ranges. GCC 12's library has no std::ranges::to.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <vector>

namespace shakedown {

// What `function`, which may be a pointer to a member, gives for each item, in order.
template <std::ranges::input_range Range, class Function>
auto mapped(Range&& range, Function function) {
  using Result = std::invoke_result_t<Function&, std::ranges::range_reference_t<Range>>;
  std::vector<std::remove_cvref_t<Result>> results;
  if constexpr (std::ranges::sized_range<Range>) results.reserve(std::ranges::size(range));
  for (auto&& item : range) results.push_back(std::invoke(function, item));
  return results;
}

// Copies of the items that `keep` accepts, in order.
template <std::ranges::input_range Range, class Predicate>
auto filtered(Range&& range, Predicate keep) {
  std::vector<std::ranges::range_value_t<Range>> kept;
  std::ranges::copy_if(range, std::back_inserter(kept), keep);
  return kept;
}

// Copies of the items at these indices.
template <class Item, std::ranges::input_range Indices>
std::vector<Item> picked(const std::vector<Item>& items, const Indices& indices) {
  return mapped(indices, [&](auto index) { return items[index]; });
}

template <class Item>
void append(std::vector<Item>& items, const std::ranges::common_range auto& more) {
  items.insert(items.end(), more.begin(), more.end());
}

// Whether `value` is an item of `range`, or is what `projection` gives for one.
template <std::ranges::input_range Range, class Value, class Projection = std::identity>
bool contains(Range&& range, const Value& value, Projection projection = {}) {
  return std::ranges::any_of(
      range, [&](const auto& item) { return std::invoke(projection, item) == value; });
}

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
