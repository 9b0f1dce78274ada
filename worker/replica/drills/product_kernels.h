// The operands of a `gemm`, and the checks on its results. They work on bits, whatever the type.
#pragma once

#include <bit>
#include <cmath>

#include "worker/replica/device/drill_engine.h"
#include "worker/replica/ops/data.h"
#include "worker/replica/ops/digest.h"

namespace shakedown {

// Calls work.operator()<Bits>() with the unsigned type of that many bytes, from 2 to 8.
template <class Work>
void with_bits(Index bytes, Work work) {
  if (bytes == 2) return work.template operator()<std::uint16_t>();
  if (bytes == 4) return work.template operator()<std::uint32_t>();
  work.template operator()<std::uint64_t>();
}

// An item is one Unit, which holds whole elements of one row.
template <class Unit>
struct FillOperand {
  OperandFill fill;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index width = size_of(fill.tensor.type);
    const Index elements = Index{sizeof(Unit)} / width;
    const Index period = fill.period / elements;
    const Index index = i < period ? i : i % period;
    std::uint64_t bits = (random_bits(fill.key, index) & fill.kept) | fill.set;
    if (fill.sparse) {
      const std::uint64_t element = ~0ULL >> (64 - 8 * width);
      bits &= (random_bits(~fill.key, index) & ~0ULL / element) * element;
    }
    if (fill.which > 0) {
      const Index row = fill.row_elements / elements;
      i = fill.placement.column(fill.which, i / row) * row + i % row;
    }
    static_cast<Unit*>(fill.tensor.data)[i] = static_cast<Unit>(bits);
  }
};

SHAKEDOWN_KERNEL double value_at(const TensorView& tensor, Index i) {
  switch (size_of(tensor.type)) {
    case 1: return decode(tensor.type, static_cast<const std::uint8_t*>(tensor.data)[i]);
    case 2: return decode(tensor.type, static_cast<const std::uint16_t*>(tensor.data)[i]);
    case 4: return decode(tensor.type, static_cast<const std::uint32_t*>(tensor.data)[i]);
    default: return decode(tensor.type, static_cast<const std::uint64_t*>(tensor.data)[i]);
  }
}

SHAKEDOWN_KERNEL double term_of(const ProductCheck& check, Index row, Index column, Index k) {
  return value_at(check.a, row * check.depth + k) * value_at(check.b, column * check.depth + k);
}

template <class Bits>
SHAKEDOWN_KERNEL void note_estimate(const ProductCheck& check, Index element, double estimate,
                                    Bits actual) {
  if (!is_first(&check.verdict->claimed)) return;
  const Bits* place = static_cast<const Bits*>(check.results[0].data) + element;
  Verdict& verdict = *check.verdict;
  verdict.element = element;
  verdict.expected = std::bit_cast<std::uint64_t>(estimate);
  verdict.actual = actual;
  verdict.address = reinterpret_cast<std::uintptr_t>(place);
  verdict.estimated = 1;
}

// An item is one group of W columns.
template <class Bits, int W>
struct VoteOnProducts {
  ProductCheck check;
  Bits exponent;       // All its bits; 0 for integers.
  Totals<2> totals{};  // The wrong elements, and the digest.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Placement& placement = check.placement;
    const Index row = static_cast<std::uint32_t>(i) / static_cast<std::uint32_t>(placement.groups);
    const Index group = i - row * placement.groups;
    std::array<Packed<Bits, W>, 3> copies{};
    for (int which = 0; which < 3; ++which) {
      const Index start =
          (placement.row(which, row) * placement.groups + placement.group(which, group)) * W;
      copies[which] = fetch_packed<W>(static_cast<const Bits*>(check.results[which].data) + start);
    }
    Counts<2> counts{};
    if (!are_sound(copies)) {
      for (int k = 0; k < W; ++k) {
        copies[0].values[k] = settle(
            row, group * W + k,
            {copies[0].values[k], copies[1].values[(k + 1) % W], copies[2].values[(k + 2) % W]},
            counts[0]);
      }
    }
    if constexpr (W == 1) counts[1] = digest_term(i, copies[0].values[0]);
    add_digest(counts[1], totals[1], copies[0], i * W);
    return counts;
  }

  // In whole words, since this competes with the products for power.
  SHAKEDOWN_KERNEL bool are_sound(const std::array<Packed<Bits, W>, 3>& copies) const {
    if constexpr (W == 1) {
      const Bits first = copies[0].values[0];
      return first == copies[1].values[0] && first == copies[2].values[0] && is_finite(first);
    } else {
      std::array<std::array<std::uint32_t, 4>, 3> words{};
      std::memcpy(&words, &copies, sizeof words);
      // Adding one to an exponent of all ones carries into the sign.
      const std::uint32_t high =
          sizeof(Bits) == 2 ? exponent * 0x10001U : exponent >> 8 * (sizeof(Bits) / 8 * 4);
      const std::uint32_t ones = high & ~(high << 1);
      std::uint32_t wrong = 0;
      for (int k = 0; k < 4; ++k) {
        for (int which = 1; which < 3; ++which) {
          const int bytes = which * sizeof(Bits);
          const std::uint32_t low = words[which][(k + bytes / 4) % 4];
          const std::uint32_t next = words[which][(k + bytes / 4 + 1) % 4];
          wrong |= words[0][k] ^ (bytes % 4 == 0 ? low : low >> 16 | next << 16);
        }
        if (sizeof(Bits) < 8 || k % 2 == 1) wrong |= ((words[0][k] & high) + ones) & ~high;
      }
      return wrong == 0;
    }
  }

  SHAKEDOWN_KERNEL bool is_finite(Bits value) const {
    return exponent == 0 || (value & exponent) != exponent;
  }

  // Returns what the majority has.
  SHAKEDOWN_KERNEL Bits settle(Index row, Index column, std::array<Bits, 3> values,
                               std::uint64_t& wrong) const {
    const Bits right = values[1] == values[2] ? values[1] : values[0];
    const int odd = values[0] != right ? 0 : values[1] != right ? 1 : 2;
    const Bits other = odd == 0 ? values[0] : odd == 1 ? values[1] : values[2];
    if (other == right && is_finite(right)) return right;
    ++wrong;
    if (is_finite(right)) {
      check.verdict->note(static_cast<const Bits*>(check.results[odd].data),
                          check.placement.element(odd, row, column), right, other);
    } else {
      note_estimate(check, check.placement.element(0, row, column), NAN, right);
    }
    return right;
  }
};

template <class Bits>
struct SampleProducts {
  ProductCheck check;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index i, const Team& team) const {
    const Placement& placement = check.placement;
    const auto row = static_cast<Index>(random_bits(check.key, 2 * i) % placement.rows);
    const auto column = static_cast<Index>(random_bits(check.key, 2 * i + 1) %
                                           (placement.groups * placement.lanes));
    const double sum =
        team.sum(check.depth, [&](Index k) { return term_of(check, row, column, k); });
    const double sizes =
        team.sum(check.depth, [&](Index k) { return std::abs(term_of(check, row, column, k)); });
    const auto copy = [&](int which) {
      return static_cast<const Bits*>(
          check.results[which].data)[placement.element(which, row, column)];
    };
    const Bits actual = copy(1) == copy(2) ? copy(1) : copy(0);
    const double error = std::abs(decode(check.results[0].type, actual) - sum);
    if (error <= check.result_rounding * std::abs(sum) + check.sum_rounding * sizes) return;
    team.each(1, [&](Index /*first*/) {
      note_estimate(check, placement.element(0, row, column), sum, actual);
    });
  }
};

}  // namespace shakedown
