// Between whole tensors and their shards in a bucket, and the check of floating-point sums.
#pragma once

#include <cmath>

#include "worker/replica/ops/optimizer.h"

namespace shakedown {

// Where each element of a tensor lies in a bucket.
struct ShardPlaces {
  ShardPlaces(const ChunkLayout& layout, Index units_of_an_element)
      : length(layout.length * units_of_an_element),
        stride(layout.stride * units_of_an_element),
        chunk_of_shard(layout.chunk_of_shard) {}

  SHAKEDOWN_KERNEL Index operator()(Index element) const {
    const Index shard = element / length;
    return chunk_of_shard(static_cast<std::uint32_t>(shard)) * stride + element - shard * length;
  }

  Index length;
  Index stride;
  Rotation chunk_of_shard;
};

// Of elements of any type, in units of two bytes.
template <int W>
struct CopyFromShards {
  const std::uint16_t* shards = nullptr;
  ShardPlaces places;
  std::uint16_t* whole = nullptr;
  Index units = 0;  // Of one copy.
  Index copies = 1;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Packed<std::uint16_t, W> values = fetch_packed<W>(shards + places(i * W));
    for (Index copy = 0; copy < copies; ++copy) store(whole + copy * units + i * W, values);
  }
};

template <class Exec>
void unpack_shards(Exec& exec, const Unpack& unpack) {
  const Index size = size_of(unpack.whole.type) / 2;
  const Index units = unpack.whole.elements / unpack.copies * size;
  with_lanes<std::uint16_t>(units, [&]<int W>() {
    exec.for_each(units / W, CopyFromShards<W>{static_cast<const std::uint16_t*>(unpack.shards),
                                               {unpack.layout, size},
                                               unpack.whole.as<std::uint16_t>(),
                                               units,
                                               unpack.copies});
  });
}

// No sum of such gradients can overflow.
inline constexpr float kLargestSentGradient = 0x1p100F;

// In fixed point each term is rounded by itself, as if each had come from another replica.
template <class T, class Sent, int W>
struct PackGradient {
  const T* gradient;
  Index elements = 0;  // Of one term.
  Index terms = 1;
  Sent* shards;
  ShardPlaces places;
  ToFixedPoint<Wide<T>> convert;
  Totals<2> totals{};  // How many are not zero, and the gradient's digest.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    Counts<2> counts{};
    Packed<std::int32_t, W> exact{};
    Lanes<float, W> rounded{};
    for (Index term = 0; term < terms && i * W < elements; ++term) {
      const Index first = term * elements + i * W;
      const Packed<T, W> stored = fetch_packed<W>(gradient + first);
      add_digest(counts[1], totals[1], stored, first);
      if constexpr (std::is_integral_v<Sent>) {
        Packed<std::int32_t, W> fixed{};
        counts[0] += convert(stored, fixed);
        for (int k = 0; k < W; ++k) exact.values[k] += fixed.values[k];
      } else {
        const Lanes<T, W> values = widen(stored);
        for (int k = 0; k < W; ++k) {
          rounded[k] += in_range(values[k]);
          counts[0] += values[k] != 0 ? 1 : 0;
        }
      }
    }
    if constexpr (std::is_integral_v<Sent>) {
      store(shards + places(i * W), exact);
    } else {
      store<W>(shards + places(i * W), rounded);
    }
    return counts;
  }

  SHAKEDOWN_KERNEL float in_range(Wide<T> value) const {
    if (std::abs(value) <= kLargestSentGradient) return static_cast<float>(value);
    add_to(convert.counters + kClamped, std::isnan(value) ? 0 : 1);
    add_to(convert.counters + kNonFinite, std::isfinite(value) ? 0 : 1);
    return std::isnan(value) ? 0 : value > 0 ? kLargestSentGradient : -kLargestSentGradient;
  }
};

template <class Exec, class Work>
void with_reduce_type(DType type, Work work) {
  if (type == DType::bf16) return work.template operator()<typename Exec::BFloat16>();
  if (type != DType::f32) throw unsupported(type);
  work.template operator()<float>();
}

template <class Exec>
void pack_shards(Exec& exec, const Pack& pack) {
  const Index elements = pack.gradient.elements / pack.terms;
  with_type<Exec>(pack.gradient.type, [&]<class T>() {
    const auto send_as = [&]<class Sent>() {
      with_lanes<T>(elements, [&]<int W>() {
        exec.tally(pack.layout.chunks * pack.layout.length / W,
                   PackGradient<T, Sent, W>{pack.gradient.as<T>(),
                                            elements,
                                            pack.terms,
                                            pack.shards.as<Sent>(),
                                            {pack.layout, 1},
                                            {pack.format, pack.counters},
                                            {pack.counters + kNonzero, pack.gradient.claim<W>()}});
      });
    };
    if (pack.shards.type == DType::i32) return send_as.template operator()<std::int32_t>();
    with_reduce_type<Exec>(pack.shards.type, send_as);
  });
}

struct BlockSums {
  double values = 0;
  double magnitudes = 0;
};

template <class T>
SHAKEDOWN_KERNEL BlockSums sum_block(const T* values, Index block) {
  constexpr int kLanes = kFullLanes<T>;
  BlockSums sums;
  for (Index first = 0; first < kBoundBlock; first += kLanes) {
    const Lanes<T, kLanes> lanes = load<kLanes>(values + block * kBoundBlock + first);
    for (int k = 0; k < kLanes; ++k) {
      sums.values += lanes[k];
      sums.magnitudes += std::abs(lanes[k]);
    }
  }
  return sums;
}

template <class T>
struct SumBlock {
  const T* values;
  double* bounds;

  SHAKEDOWN_KERNEL void operator()(Index block) const {
    const BlockSums sums = sum_block(values, block);
    bounds[2 * block] = sums.values;
    bounds[2 * block + 1] = sums.magnitudes;
  }
};

// How far the total of a block of right sums can be from the exact one.
struct RoundingBound {
  double relative;  // Of the magnitudes of all terms.
  double absolute;
};

// An addition is off by less than one unit in the last place, u, whichever way it rounds. In any
// order, a term passes through terms - 1 additions at most. So a sum is off by no more than
// (1 + u)^(terms - 1) - 1 times its terms' magnitudes, and the errors in a block add up. The same
// argument covers the three sums in fp64. Each addition may also flush its operands and its result
// to zero, if they are below the smallest normal number.
inline RoundingBound rounding_bound(DType type, Index terms) {
  const double unit = type == DType::bf16 ? 0x1p-7 : 0x1p-23;
  const double growth = std::pow(1 + unit, static_cast<double>(terms - 1));
  return {growth - 1 + growth * 0x1p-50 * static_cast<double>(kBoundBlock + terms),
          growth * 3 * 0x1p-126 * static_cast<double>(kBoundBlock * terms)};
}

template <class T>
struct CheckBlock {
  const T* sums;
  const double* bounds;
  RoundingBound bound;
  Totals<1> totals;  // The blocks beyond it.

  SHAKEDOWN_KERNEL Counts<1> operator()(Index block) const {
    const double error = std::abs(sum_block(sums, block).values - bounds[2 * block]);
    const bool is_within =
        std::isfinite(error) && error <= bound.relative * bounds[2 * block + 1] + bound.absolute;
    return {is_within ? 0U : 1U};
  }
};

}  // namespace shakedown
