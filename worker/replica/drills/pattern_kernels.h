// Contents that are a function of their place: for memory, for copies and for collectives.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "worker/replica/drills/drill_engine.h"
#include "worker/replica/ops/data.h"

namespace shakedown {

SHAKEDOWN_KERNEL std::uint64_t word_of(const WordPattern& pattern, Index index) {
  const auto place = static_cast<std::uint64_t>(index);
  const std::uint64_t word = pattern.kind == WordPattern::Kind::address ? pattern.key + 8 * place
                             : pattern.kind == WordPattern::Kind::walking
                                 ? 1ULL << (pattern.key + place) % 64
                                 : random_bits(pattern.key, index);
  return word ^ pattern.inversion;
}

// An item is two pairs of words, half the memory apart, so that two loads are in flight.
struct PassOverWords {
  static constexpr Index kPagePairs = (2 << 20) / 16;
  MemoryPass pass;
  Totals<1> totals{};

  Index items() const { return (pass.words.elements / 2 + 1) / 2; }

  SHAKEDOWN_KERNEL Counts<1> operator()(Index i) const {
    const Index pairs = pass.words.elements / 2;
    const Index half = (pairs + 1) / 2;
    const Index first = pass.downwards ? half - 1 - i : i;
    auto* words = static_cast<std::uint64_t*>(pass.words.data);
    const bool reads = pass.expected.kind != WordPattern::Kind::none;
    std::array<Packed<std::uint64_t, 2>, 2> stored{};
    for (int k = 0; k < 2; ++k) {
      if (reads && first + k * half < pairs)
        stored[k] = fetch_packed<2>(words + 2 * (first + k * half));
    }
    if (first % kPagePairs == 0) touch_pages_ahead(first, half);
    Counts<1> wrong{};
    for (int k = 0; k < 2; ++k) {
      const Index index = 2 * (first + k * half);
      if (index >= 2 * pairs) break;
      for (int lane = 0; lane < 2 && reads; ++lane) {
        const std::uint64_t right = word_of(pass.expected, index + lane);
        if (stored[k].values[lane] == right) continue;
        ++wrong[0];
        pass.verdict->note(words, index + lane, right, stored[k].values[lane]);
      }
      if (pass.next.kind == WordPattern::Kind::none) continue;
      store(words + index,
            Packed<std::uint64_t, 2>{{word_of(pass.next, index), word_of(pass.next, index + 1)}});
    }
    return wrong;
  }

  // All of a GPU's memory is more than its TLBs reach, and a miss would hold up many threads.
  SHAKEDOWN_KERNEL void touch_pages_ahead(Index pair, Index half) const {
    const Index ahead = pair + (pass.downwards ? -32 : 32) * kPagePairs;
    if (ahead < 0 || ahead + 1 >= half) return;
    const auto* words = static_cast<const volatile std::uint64_t*>(pass.words.data);
    [[maybe_unused]] const std::uint64_t both = words[2 * ahead] ^ words[2 * (ahead + half)];
  }
};

// The terms of a sum are whole numbers times a power of two, and so small that every partial sum is
// exact. They are the differences of a sequence, so their sum is that of its ends. Where there are
// too many replicas for that, each element has terms from a few of them.
template <class T>
struct PayloadValues {
  PayloadValues(const Payload& of, int precision)
      : payload(of),
        terms(std::min<Index>(of.replicas, Index{1} << std::min(precision / 2, 12))),
        bits(precision - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(terms - 1)))) {}

  SHAKEDOWN_KERNEL T operator()(Index element) const {
    using A = Wide<T>;
    const Index source = payload.source + element / payload.part;
    const Index index = payload.first + element % payload.part;
    if (payload.kind == Payload::Kind::noise)
      return static_cast<T>(random_value<A>({0, 1}, random_bits(payload.key, source), index));
    const std::uint64_t key = random_bits(payload.key, index);
    const auto link = [&](Index k) {
      return static_cast<Index>(random_bits(key, k) >> (64 - bits));
    };
    const Index turn = (source + static_cast<Index>(key >> 32)) % payload.replicas;
    const Index whole = payload.kind == Payload::Kind::sum ? link(terms) - link(0)
                        : turn < terms                     ? link(turn + 1) - link(turn)
                                                           : 0;
    return static_cast<T>(static_cast<A>(whole) * static_cast<A>(1U << key % 8) / 16);
  }

  Payload payload;
  Index terms;
  int bits;
};

template <class T>
struct FillPayload {
  PayloadValues<T> values;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    static_cast<T*>(values.payload.tensor.data)[i] = values(i);
  }
};

template <class T>
struct VerifyPayload {
  PayloadValues<T> values;
  Verdict* verdict;
  Totals<1> totals;

  SHAKEDOWN_KERNEL Counts<1> operator()(Index i) const {
    const T* tensor = static_cast<const T*>(values.payload.tensor.data);
    const std::uint64_t right = bits_of(values(i));
    const std::uint64_t stored = bits_of(tensor[i]);
    if (stored == right) return {0};
    verdict->note(tensor, i, right, stored);
    return {1};
  }

  static SHAKEDOWN_KERNEL std::uint64_t bits_of(T value) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  }
};

}  // namespace shakedown
