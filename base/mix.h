// Counter-based randomness: every value is a pure function of a key. Also compiled for the GPU.
#pragma once

#include <cstdint>
#include <string_view>

namespace shakedown {

// An odd number with no pattern in its bits: 2^64 divided by the golden ratio.
inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

inline constexpr std::uint64_t kMixFactor = 0xd6e8feb86659fd93;

// Scrambles a word. Every step can be undone, so different words give different results.
constexpr std::uint64_t mix(std::uint64_t word, std::uint64_t factor = kMixFactor) {
  word = (word ^ (word >> 32)) * factor;
  word = (word ^ (word >> 32)) * factor;
  return word ^ (word >> 32);
}

// The key for a part of whatever `key` stands for, as in derive(seed, round, shard).
template <class... Parts>
constexpr std::uint64_t derive(std::uint64_t key, Parts... parts) {
  ((key = mix(mix(key) + (static_cast<std::uint64_t>(parts) + 1) * kGoldenRatio)), ...);
  return key;
}

constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t key = 0;
  for (const char letter : text) key = derive(key, letter);
  return key;
}

}  // namespace shakedown
