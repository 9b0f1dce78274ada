#include "workloads/plan/arena.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/ranges.h"

namespace shakedown {
namespace {

// Free ranges below a top that rises when none of them fits.
class FreeList {
 public:
  std::int64_t take(std::int64_t bytes) {
    auto best = free_.end();
    for (auto range = free_.begin(); range != free_.end(); ++range) {
      if (range->second >= bytes && (best == free_.end() || range->second < best->second)) {
        best = range;
      }
    }
    if (best == free_.end()) return grow(bytes);
    const auto [offset, size] = *best;
    free_.erase(best);
    if (size > bytes) free_[offset + bytes] = size - bytes;
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = free_.find(offset + bytes); after != free_.end()) {
      bytes += after->second;
      free_.erase(after);
    }
    if (const auto before = ending_at(offset); before != free_.end()) {
      before->second += bytes;
    } else {
      free_[offset] = bytes;
    }
  }

  std::int64_t top() const { return top_; }

 private:
  using Ranges = std::map<std::int64_t, std::int64_t>;  // Offset to size.

  Ranges::iterator ending_at(std::int64_t offset) {
    auto range = free_.lower_bound(offset);
    if (range == free_.begin()) return free_.end();
    --range;
    return range->first + range->second == offset ? range : free_.end();
  }

  std::int64_t grow(std::int64_t bytes) {
    std::int64_t offset = top_;
    if (const auto last = ending_at(top_); last != free_.end()) {
      offset = last->first;
      free_.erase(last);
    }
    top_ = offset + bytes;
    return offset;
  }

  Ranges free_;
  std::int64_t top_ = 0;
};

std::int64_t padded(const Block& block) { return round_up(block.bytes); }

}  // namespace

std::int64_t lay_out(std::span<Block> blocks) {
  std::vector<Block*> by_birth = mapped(blocks, [](Block& block) { return &block; });
  std::ranges::stable_sort(by_birth, {}, &Block::first_use);

  FreeList memory;
  std::multimap<int, const Block*> alive;  // By last use.
  for (Block* block : by_birth) {
    while (!alive.empty() && alive.begin()->first < block->first_use) {
      memory.give_back(alive.begin()->second->offset, padded(*alive.begin()->second));
      alive.erase(alive.begin());
    }
    block->offset = memory.take(padded(*block));
    alive.emplace(block->last_use, block);
  }
  return memory.top();
}

}  // namespace shakedown
