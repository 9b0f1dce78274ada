// Lays blocks out in one allocation, so that those never alive together can share memory.
#pragma once

#include <cstdint>
#include <span>

namespace shakedown {

inline constexpr std::int64_t kArenaAlignment = 256;

constexpr std::int64_t round_up(std::int64_t bytes, std::int64_t unit = kArenaAlignment) {
  return (bytes + unit - 1) / unit * unit;
}

struct Block {
  std::int64_t bytes = 0;
  int first_use = 0;
  int last_use = 0;
  std::int64_t offset = 0;  // Set by lay_out.
};

// Returns the size of the arena.
std::int64_t lay_out(std::span<Block> blocks);

}  // namespace shakedown
