// The two sums that checks take over a tensor's memory. Each is a sum of independent terms, so the
// order of threads cannot change it.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/mix.h"
#include "worker/replica/ops/executor.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// It is `mix` with a factor of 32 bits, which takes a GPU half as many instructions. The position
// goes into the word's low half.
inline constexpr std::uint64_t kDigestFactor = 0xb5ad4ecd;

SHAKEDOWN_KERNEL std::uint32_t digest_position(Index index) {
  return (static_cast<std::uint32_t>(index) + 1) * static_cast<std::uint32_t>(kGoldenRatio >> 32);
}

SHAKEDOWN_KERNEL std::uint64_t digest_term(Index index, std::uint64_t word) {
#ifdef __CUDA_ARCH__
  // The compiler would add the two halves of each product in an instruction of their own.
  auto low = static_cast<std::uint32_t>(word) ^ digest_position(index);
  auto high = static_cast<std::uint32_t>(word >> 32);
  for (int round = 0; round < 2; ++round) {
    asm("{ .reg .b64 product; .reg .b32 carried; xor.b32 %0, %0, %1; mul.wide.u32 product, %0, %2;"
        "mov.b64 {%0, carried}, product; mad.lo.u32 %1, %1, %2, carried; }"
        : "+r"(low), "+r"(high)
        : "n"(static_cast<std::uint32_t>(kDigestFactor)));
  }
  return std::uint64_t{high} << 32 | (low ^ high);
#else
  return mix(word ^ digest_position(index), kDigestFactor);
#endif
}

// The terms of W elements, the first of which is `element`.
template <class T, int W>
SHAKEDOWN_KERNEL std::uint64_t digest_of(const Packed<T, W>& packed, Index element) {
  std::array<std::uint64_t, sizeof packed / 8> words{};
  std::memcpy(&words, &packed, sizeof words);
  const auto first = static_cast<Index>(static_cast<std::uint64_t>(element) / (8 / sizeof(T)));
  std::uint64_t sum = 0;
  for (int k = 0; k < static_cast<int>(words.size()); ++k) sum += digest_term(first + k, words[k]);
  return sum;
}

// Adds them if they are wanted.
template <class T, int W>
SHAKEDOWN_KERNEL void add_digest(std::uint64_t& sum, const std::uint64_t* wanted,
                                 const Packed<T, W>& packed, Index element) {
  if constexpr (W > 1) {
    if (wanted != nullptr) sum += digest_of(packed, element);
  }
}

// The same for elements that this thread has just stored.
template <int W, class T>
SHAKEDOWN_KERNEL void add_digest_of_stored(std::uint64_t& sum, const std::uint64_t* wanted,
                                           const T* tensor, Index element) {
  if constexpr (W > 1) {
    if (wanted != nullptr) add_digest(sum, wanted, fetch_stored<W>(tensor + element), element);
  }
}

// Adds a tensor's digest or checksum to *result. Tensors are aligned to two bytes at least.
struct ProbeTask {
  const void* data = nullptr;
  Index bytes = 0;
  Probe::Kind kind = Probe::Kind::digest;
  std::uint64_t* result = nullptr;
  std::uint64_t* checksum = nullptr;  // Beside a digest, from the same reading.
  Index first_word = 0;               // Of a part, within the whole whose sum the parts add up to.

  SHAKEDOWN_KERNEL Index words() const { return (bytes + 7) / 8; }

  // The 64-bit word at that index, wherever the tensor lies; zeros continue its end.
  SHAKEDOWN_KERNEL std::uint64_t word(Index index) const {
    if (8 * index + 8 <= bytes && reinterpret_cast<std::uintptr_t>(data) % 8 == 0)
      return static_cast<const Packed<std::uint64_t, 1>*>(data)[index].values[0];
    const auto* halves = static_cast<const std::uint16_t*>(data) + 4 * index;
    std::uint64_t value = 0;
    for (Index k = 0; k < 4 && 8 * index + 2 * k < bytes; ++k) {
      value |= std::uint64_t{halves[k]} << (16 * k);
    }
    return value;
  }

  // A digest's term is a one-to-one function of its word, so a change within one element is certain
  // to change the sum. A checksum is the sum of (2i + 1) x[i] over 32-bit elements, modulo 2^32:
  // being linear, it is the same for a sum of tensors as the sum of their checksums.
  SHAKEDOWN_KERNEL std::uint64_t term(Index index, std::uint64_t value) const {
    return kind == Probe::Kind::digest ? digest_term(first_word + index, value)
                                       : checksum_term(first_word + index, value);
  }

  static SHAKEDOWN_KERNEL std::uint64_t checksum_term(Index index, std::uint64_t value) {
    const auto odd = static_cast<std::uint32_t>(4 * index + 1);
    const std::uint32_t first = odd * static_cast<std::uint32_t>(value);
    const std::uint32_t second = (odd + 2) * static_cast<std::uint32_t>(value >> 32);
    return std::uint64_t{first} + second;
  }

  // The word that has this term in a digest.
  static std::uint64_t word_with(Index index, std::uint64_t term) {
    constexpr std::uint64_t kInverse = 0xbfdf24da76074e05;
    static_assert(kDigestFactor * kInverse == 1);
    return mix(term, kInverse) ^ digest_position(index);
  }

  // Of a tensor in host memory.
  std::uint64_t sum_on_host() const {
    const Index whole = bytes / 8;
    std::uint64_t sum = whole < words() ? term(whole, word(whole)) : 0;
    for (Index index = 0; index < whole; ++index)
      sum += term(index, element_bits(data, DType::f64, index));
    return sum;
  }
};

}  // namespace shakedown
