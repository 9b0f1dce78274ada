#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace shakedown {

// Whether more facts may still come from a rank.
using IsAwaited = std::function<bool(std::uint32_t)>;

// Lines up the facts that ranks report under rising keys, in bounded memory. A rank may leave keys
// out.
template <class Fact>
class RankRows {
 public:
  using Row = std::map<std::uint32_t, Fact>;  // By rank.

  void add(std::uint32_t rank, const Fact& fact) {
    latest_[rank] = fact.key();
    if (taken_ && fact.key() < *taken_) {
      has_dropped_ = true;
    } else if (rows_[fact.key()].insert_or_assign(rank, fact).second) {
      ++held_;
    }
  }

  // The first row, once none of these ranks can add to it.
  std::optional<Row> take(const std::vector<std::uint32_t>& ranks, const IsAwaited& is_awaited) {
    if (rows_.empty()) return std::nullopt;
    const std::uint64_t key = rows_.begin()->first;
    const auto is_late = [&](std::uint32_t rank) {
      const auto latest = latest_.find(rank);
      return (latest == latest_.end() || latest->second < key) && is_awaited(rank);
    };
    if (held_ < kMostHeld && std::ranges::any_of(ranks, is_late)) return std::nullopt;
    taken_ = key;
    held_ -= rows_.begin()->second.size();
    return std::move(rows_.extract(rows_.begin()).mapped());
  }

  // Whether a fact came too late for its row.
  bool has_dropped() const { return has_dropped_; }

 private:
  static constexpr std::size_t kMostHeld = 32'768;

  std::map<std::uint64_t, Row> rows_;
  std::map<std::uint32_t, std::uint64_t> latest_;
  std::optional<std::uint64_t> taken_;
  std::size_t held_ = 0;
  bool has_dropped_ = false;
};

}  // namespace shakedown
