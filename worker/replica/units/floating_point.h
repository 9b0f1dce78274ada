#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// `Arithmetic` has a kFormat, and multiply_add, multiply and add on words of such numbers. Each new
// operand meets the three before it.
template <class Arithmetic>
SHAKEDOWN_KERNEL void run_arithmetic(UnitThread& thread, int turns) {
  const ValueMasks masks(Arithmetic::format(), thread.values());
  std::array<std::uint64_t, 3> earlier = {masks.b(thread.draw()), masks.b(thread.draw()),
                                          masks.b(thread.draw())};
  for (int turn = 0; turn < UnitThread::turns(turns); ++turn) {
    const std::uint64_t noise = thread.draw();
    const std::uint64_t a = masks.a(noise);
    const std::uint64_t c = masks.c(rotate_word(noise, 32));
    const std::uint64_t product = Arithmetic::multiply(a, earlier[0]);
    const std::uint64_t sum = Arithmetic::multiply_add(a, earlier[1], c);
    const std::uint64_t more = Arithmetic::multiply_add(a, earlier[2], sum);
    thread.take(product ^ sum);
    thread.take(more ^ Arithmetic::add(more, c));
    earlier = {earlier[1], earlier[2], masks.b(noise)};
  }
}

// On each number of a word.
template <class Number>
struct WordArithmetic {
  using Numbers = std::array<Number, 8 / sizeof(Number)>;

  template <class Work, class... Words>
  static SHAKEDOWN_KERNEL std::uint64_t each(Work work, Words... words) {
    Numbers results{};
    for (std::size_t k = 0; k < results.size(); ++k)
      results[k] = work(std::bit_cast<Numbers>(words)[k]...);
    return std::bit_cast<std::uint64_t>(results);
  }

  static SHAKEDOWN_KERNEL NumberFormat format() {
    return sizeof(Number) == 8 ? NumberFormat{kFp64} : NumberFormat{kFp32};
  }
  static SHAKEDOWN_KERNEL std::uint64_t multiply_add(std::uint64_t a, std::uint64_t b,
                                                     std::uint64_t c) {
    return each([](Number x, Number y, Number z) { return std::fma(x, y, z); }, a, b, c);
  }
  static SHAKEDOWN_KERNEL std::uint64_t multiply(std::uint64_t a, std::uint64_t b) {
    return each([](Number x, Number y) { return x * y; }, a, b);
  }
  static SHAKEDOWN_KERNEL std::uint64_t add(std::uint64_t a, std::uint64_t b) {
    return each([](Number x, Number y) { return x + y; }, a, b);
  }
};

struct Fp32Unit {
  static constexpr std::string_view kName = "fp32";
  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    run_arithmetic<WordArithmetic<float>>(thread, 64);
  }
};

struct Fp64Unit {
  static constexpr std::string_view kName = "fp64";
  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    run_arithmetic<WordArithmetic<double>>(thread, 64);
  }
};

}  // namespace shakedown
