// Contents that are a function of their place: for memory, for copies and for collectives.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "worker/replica/device/drill_engine.h"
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

// An item is one pair of words from each of some neighbouring lines, so that several loads are in
// flight.
struct PassOverWords {
  static constexpr int kLines = 4;
  static constexpr std::uint64_t kLinePairs = 256;

  MemoryPass pass;
  Totals<1> totals{};

  SHAKEDOWN_KERNEL std::uint64_t items() const {
    return (pass.words.elements / 2 + kLines * kLinePairs - 1) / (kLines * kLinePairs) * kLinePairs;
  }

  SHAKEDOWN_KERNEL Counts<1> operator()(Index i) const {
    const std::uint64_t item = pass.downwards ? items() - 1 - i : i;
    const auto first =
        static_cast<Index>(2 * (item / kLinePairs * kLines * kLinePairs + item % kLinePairs));
    const auto index = [&](int line) { return first + line * Index{2 * kLinePairs}; };
    auto* words = static_cast<std::uint64_t*>(pass.words.data);
    const bool reads = pass.expected.kind != WordPattern::Kind::none;
    std::array<Packed<std::uint64_t, 2>, kLines> stored{};
    for (int line = 0; line < kLines; ++line) {
      if (reads && index(line) < pass.words.elements)
        stored[line] = fetch_packed<2>(words + index(line));
    }
    Counts<1> wrong{};
    for (int line = 0; line < kLines; ++line) {
      const Index at = index(line);
      if (at >= pass.words.elements) continue;
      for (int lane = 0; lane < 2 && reads; ++lane) {
        const std::uint64_t right = word_of(pass.expected, at + lane);
        if (stored[line].values[lane] == right) continue;
        ++wrong[0];
        pass.verdict->note(words, at + lane, right, stored[line].values[lane]);
      }
      if (pass.next.kind == WordPattern::Kind::none) continue;
      store(words + at,
            Packed<std::uint64_t, 2>{{word_of(pass.next, at), word_of(pass.next, at + 1)}});
    }
    return wrong;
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
