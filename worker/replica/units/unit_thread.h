// One thread of a unit's work. A unit is a struct with a kName and a run(UnitThread&), which draws
// operands, computes with them, and hands every result to take(). Its results depend on the
// thread's number, but not on its SM.
#pragma once

#include <algorithm>
#include <bit>

#include "base/mix.h"
#include "worker/replica/device/multiprocessors.h"

namespace shakedown {

struct NumberFormat {
  int exponent_bits = 0;  // None, for an integer.
  int mantissa_bits = 0;
};

inline constexpr NumberFormat kFp64{11, 52};
inline constexpr NumberFormat kFp32{8, 23};
inline constexpr NumberFormat kFp16{5, 10};
inline constexpr NumberFormat kBf16{8, 7};

// Turns noise into a word of finite numbers with exponents near one value.
struct ValueMask {
  std::uint64_t kept = ~0ULL;
  std::uint64_t set = 0;

  SHAKEDOWN_KERNEL std::uint64_t operator()(std::uint64_t noise) const {
    return (noise & kept) | set;
  }
};

// For the terms of a * b + c.
struct ValueMasks {
  SHAKEDOWN_KERNEL ValueMasks(NumberFormat format, const OperandValues& values) {
    if (format.exponent_bits == 0) return;
    const int bias = (1 << (format.exponent_bits - 1)) - 1;
    const int spread = std::min(values.spread, format.exponent_bits - 2);
    const auto between = [](int low, int high, float where) {
      return low + static_cast<int>(where * static_cast<float>(high - low + 1));
    };
    // From products that underflow, to the largest that cannot overflow.
    const int product =
        between(-bias - format.mantissa_bits / 2, bias - (2 << spread) - 1, values.product);
    const int first = between(-bias, bias, values.first);
    const auto near = [&](int exponent) {
      const int window = 1 << spread;
      const std::uint64_t field = std::clamp(bias + exponent, 0, 2 * bias + 1 - window) & -window;
      const int sign = format.exponent_bits + format.mantissa_bits;
      const std::uint64_t every_number = ~0ULL / (~0ULL >> (63 - sign));
      const std::uint64_t varied = (1ULL << sign) | ((1ULL << (format.mantissa_bits + spread)) - 1);
      return ValueMask{varied * every_number, (field << format.mantissa_bits) * every_number};
    };
    a = near(first);
    b = near(product - first);
    c = near(product);
  }

  ValueMask a;
  ValueMask b;
  ValueMask c;
};

SHAKEDOWN_KERNEL std::uint32_t low_half(std::uint64_t word) {
  return static_cast<std::uint32_t>(word);
}
SHAKEDOWN_KERNEL std::uint32_t high_half(std::uint64_t word) { return low_half(word >> 32); }
SHAKEDOWN_KERNEL std::uint64_t join_halves(std::uint32_t low, std::uint32_t high) {
  return std::uint64_t{high} << 32 | low;
}
SHAKEDOWN_KERNEL std::uint64_t rotate_word(std::uint64_t word, int bits) {
  return word << bits | word >> (64 - bits);
}

// Holds a thread until all threads of its copy have come. The CPU runs them one after another.
SHAKEDOWN_KERNEL void meet_threads() {
#ifdef __CUDA_ARCH__
  __syncthreads();
#endif
}

class UnitThread {
 public:
  struct Place {
    int copy = 0;
    int index = 0;
    std::uint32_t sm = 0;
    std::uint64_t* shared = nullptr;  // The copy's shared memory.
    int shared_words = 0;
  };

  SHAKEDOWN_KERNEL UnitThread(const UnitCall& call, const UnitShape& shape, const Place& place)
      : call_(call), shape_(shape), place_(place) {}

  // Each epoch leaves the XOR of its results, so the first wrong word shows which bits were wrong.
  // The results also seed the next epoch's operands, and the last word depends on their order.
  template <class Unit>
  SHAKEDOWN_KERNEL void compute(const SmDefect& defect) {
    const bool struck = place_.sm == defect.sm && defect.place % threads() == 0U + index();
    wrong_bits_ = struck ? defect.bits : 0;
    std::uint64_t* words =
        call_.results + Index{place_.copy} * kWordsOfAThread * threads() + index();
    for (epoch_ = 0; epoch_ < kEpochs; ++epoch_) {
      const bool now = high_half(defect.place) % kEpochs == 0U + epoch_;
      until_wrong_ = now ? static_cast<int>(high_half(defect.place) / kEpochs % kLeastResults) : -1;
      noise_ = derive(call_.key ^ history_, epoch_, index());
      bits_ = 0;
      Unit::run(*this);
      words[epoch_ * threads()] = bits_;
    }
    words[kEpochs * threads()] = history_;
  }

  SHAKEDOWN_KERNEL std::uint64_t draw() {
    noise_ = noise_ * kMixFactor + kGoldenRatio;
    const std::uint64_t even = noise_ ^ noise_ >> 32;
    if (call_.values.density == OperandValues::Density::even) return even;
    const std::uint64_t sparse = even & rotate_word(even, 19) & rotate_word(even, 43);
    return call_.values.density == OperandValues::Density::sparse ? sparse : ~sparse;
  }

  SHAKEDOWN_KERNEL void take(std::uint64_t result) {
    if (until_wrong_-- == 0) result ^= wrong_bits_;
    bits_ ^= result;
    history_ = rotate_word(history_, 7) + result;
  }
  SHAKEDOWN_KERNEL void take(double result) { take(std::bit_cast<std::uint64_t>(result)); }
  SHAKEDOWN_KERNEL void take(float low, float high) {
    take(join_halves(std::bit_cast<std::uint32_t>(low), std::bit_cast<std::uint32_t>(high)));
  }

  // How often to go round a loop that a GPU goes round so often.
  static SHAKEDOWN_KERNEL int turns([[maybe_unused]] int on_a_gpu) {
#ifdef __CUDA_ARCH__
    return on_a_gpu;
#else
    return kLeastResults;
#endif
  }

  SHAKEDOWN_KERNEL const OperandValues& values() const { return call_.values; }
  SHAKEDOWN_KERNEL int index() const { return place_.index; }
  SHAKEDOWN_KERNEL int threads() const { return shape_.threads; }
  // A thread's number, but another in each epoch, so that it uses other banks of a memory.
  SHAKEDOWN_KERNEL int column() const { return (index() ^ 5 * epoch_) & (threads() - 1); }
  SHAKEDOWN_KERNEL std::uint64_t* shared() const { return place_.shared; }
  SHAKEDOWN_KERNEL int shared_words() const { return place_.shared_words; }
  // In the device's memory, and this copy's own.
  SHAKEDOWN_KERNEL std::uint64_t* storage() const {
    return call_.storage + place_.copy * shape_.storage_words;
  }
  SHAKEDOWN_KERNEL int storage_words() const { return static_cast<int>(shape_.storage_words); }

 private:
  const UnitCall& call_;
  const UnitShape& shape_;
  Place place_;
  int epoch_ = 0;
  int until_wrong_ = -1;
  std::uint64_t wrong_bits_ = 0;
  std::uint64_t noise_ = 0;
  std::uint64_t bits_ = 0;
  std::uint64_t history_ = 0;
};

}  // namespace shakedown
