// Kernels are written once, as templates over an executor `Exec` that has:
//
//   Exec::kOnGpu                      whether it is a GPU's
//   Exec::Half, Exec::BFloat16        its 16-bit types, which convert to and from float
//   for_each(count, work)             calls work(i) for each i, in any order
//   tally(count, work)                adds the counts that each work(i) returns to work.totals
//   sweep<W>(channels, work[, finish])
//                                     visits W channels at a time, in an order that repeats. It
//                                     calls work.constants(channel) once, and then
//                                     work.fetch(place) and work.apply(constants, fetched, place,
//                                     sums, counts). Counts go to work.totals, and sums to
//                                     finish(channel, first, second). work.reads() lists the
//                                     tensors that it fetches from
//   for_each_row(rows, work)          calls work(i, team) for each i. All of a team make the call,
//                                     and share out loops: team.each(n, f) calls f(0) to f(n - 1),
//                                     and team.sum(n, f) and team.max(n, f) tell all the result.
//                                     `rows` is a count, or Rows
//   tally_rows(rows, work)            the same with work(i, team, counts), and counts as in tally
//   cast_to_fp8(cast)                 see Fp8Cast
//   plan_gemm(spec)                   a Gemm
//   scratch(bytes)                    memory that lasts until the next call for scratch
//   allocate(bytes)                   Memory of an op's own
//
// The callables are copied to the device, so they are plain structs of pointers and numbers.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "workloads/graph/dtype.h"

#ifdef __CUDA_ARCH__
#define SHAKEDOWN_UNROLL _Pragma("unroll")
#else
#define SHAKEDOWN_UNROLL
#endif

#ifdef __CUDACC__
#define SHAKEDOWN_KERNEL __host__ __device__ __forceinline__
#else
#define SHAKEDOWN_KERNEL inline
#endif

namespace shakedown {

using Index = std::int64_t;

// Device memory, aligned to 256 bytes.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// The type that arithmetic on T is done in, which is also that of its master weights.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// W neighbouring elements, widened.
template <class T, int W>
using Lanes = std::array<Wide<T>, W>;

template <class T, int W>
struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Packed {
  std::array<T, W> values;
};

// Given 16-bit floats one by one, the compiler would take each word apart and put it together
// again.
template <class T, int W>
concept InPairs = W >
1 && !std::is_arithmetic_v<T>;

template <class T, int W>
requires InPairs<T, W>
struct alignas(2 * W) Packed<T, W> {
  std::array<std::uint32_t, W / 2> pairs;
};

template <class T>
inline constexpr int kFullLanes = 16 / sizeof(T);

// These move up to 16 bytes at a time, and need a pointer aligned for that.
template <int W, class T>
SHAKEDOWN_KERNEL Packed<T, W> fetch_packed(const T* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Packed<T, W>*>(from);
#else
  Packed<T, W> packed{};
  std::memcpy(static_cast<void*>(&packed), from, sizeof packed);
  return packed;
#endif
}

template <int W, class T>
SHAKEDOWN_KERNEL void store(T* to, const Packed<T, W>& packed) {
#ifdef __CUDA_ARCH__
  // Left to itself, the compiler can split such a store into four.
  if constexpr (sizeof packed == 16) {
    uint4 words;
    std::memcpy(&words, &packed, sizeof words);
    return __stwb(reinterpret_cast<uint4*>(to), words);
  }
  *reinterpret_cast<Packed<T, W>*>(to) = packed;
#else
  std::memcpy(static_cast<void*>(to), &packed, sizeof packed);
#endif
}

// In a tally. On a GPU it also asks the L2 cache for the thread's next item, 256 items on, which
// keeps the memory busy while the thread computes. That may lie past the end of the tensor.
template <int W, class T>
SHAKEDOWN_KERNEL Packed<T, W> fetch_with_next(const T* from) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from + 256 * W));
#endif
  return fetch_packed<W>(from);
}

// What this thread has just stored, from the L2 cache and not from its own registers or L1 cache.
template <int W, class T>
SHAKEDOWN_KERNEL Packed<T, W> fetch_stored(const T* from) {
  Packed<T, W> packed{};
#ifdef __CUDA_ARCH__
  std::array<std::uint32_t, 4> words{};
  if constexpr (sizeof packed == 16) {
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from)
                 : "memory");
  } else {
    static_assert(sizeof packed == 8);
    asm volatile("ld.volatile.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(from)
                 : "memory");
  }
  std::memcpy(&packed, &words, sizeof packed);
#else
  asm volatile("" ::: "memory");
  packed = fetch_packed<W>(from);
#endif
  return packed;
}

// A device that converts two values at once has its own forms of these two.
template <class T>
SHAKEDOWN_KERNEL Lanes<T, 2> widen_two(std::uint32_t pair) {
  std::array<T, 2> both{};
  std::memcpy(static_cast<void*>(&both), &pair, sizeof pair);
  return {static_cast<float>(both[0]), static_cast<float>(both[1])};
}

template <class T>
SHAKEDOWN_KERNEL std::uint32_t narrow_two(float first, float second) {
  const std::array<T, 2> both = {static_cast<T>(first), static_cast<T>(second)};
  std::uint32_t pair = 0;
  std::memcpy(&pair, &both, sizeof pair);
  return pair;
}

template <int W, class T>
SHAKEDOWN_KERNEL Lanes<T, W> widen(const Packed<T, W>& packed) {
  Lanes<T, W> lanes;
  for (int k = 0; k < W; ++k) {
    if constexpr (InPairs<T, W>) {
      lanes[k] = widen_two<T>(packed.pairs[k / 2])[k % 2];
    } else {
      lanes[k] = static_cast<Wide<T>>(packed.values[k]);
    }
  }
  return lanes;
}

template <class T, int W>
SHAKEDOWN_KERNEL Packed<T, W> narrow(const Lanes<T, W>& lanes) {
  Packed<T, W> packed{};
  if constexpr (InPairs<T, W>) {
    for (int k = 0; k < W; k += 2) packed.pairs[k / 2] = narrow_two<T>(lanes[k], lanes[k + 1]);
  } else {
    for (int k = 0; k < W; ++k) packed.values[k] = static_cast<T>(lanes[k]);
  }
  return packed;
}

template <int W, class T>
SHAKEDOWN_KERNEL Lanes<T, W> load(const T* from) {
  return widen(fetch_packed<W>(from));
}

template <int W, class T>
SHAKEDOWN_KERNEL void store(T* to, const Lanes<T, W>& lanes) {
  store(to, narrow<T, W>(lanes));
}

// Rounded alike in every kernel, whatever the compiler would contract.
template <class A>
SHAKEDOWN_KERNEL A multiply_add(A a, A b, A c) {
#if defined(__CUDA_ARCH__) || defined(FP_FAST_FMA)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// Divides by multiplying, which is several times faster on a GPU. The product of a dividend and the
// divisor must be below 2^64.
class Divisor {
 public:
  explicit Divisor(Index divisor = 1)
      : value_(divisor), inverse_(divisor > 1 ? ~0ULL / divisor + 1 : 0) {}

  SHAKEDOWN_KERNEL Index value() const { return value_; }
  friend SHAKEDOWN_KERNEL Index operator/(Index dividend, const Divisor& by) {
#ifdef __CUDA_ARCH__
    return by.value_ > 1 ? static_cast<Index>(__umul64hi(dividend, by.inverse_)) : dividend;
#else
    return dividend / by.value_;
#endif
  }
  friend SHAKEDOWN_KERNEL Index operator%(Index dividend, const Divisor& by) {
    return dividend - dividend / by * by.value_;
  }

 private:
  Index value_;
  [[maybe_unused]] std::uint64_t inverse_;
};

// Raises a device word to at least `value`. Threads may race.
SHAKEDOWN_KERNEL void raise_to(std::uint64_t* word, std::uint64_t value) {
  if (value <= *word) return;
#ifdef __CUDA_ARCH__
  atomicMax(reinterpret_cast<unsigned long long*>(word), value);
#else
  *word = value;
#endif
}

// Threads may race.
SHAKEDOWN_KERNEL void add_to(std::uint64_t* word, std::uint64_t count) {
  if (count == 0) return;
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(word), count);
#else
  *word += count;
#endif
}

// True for just one of the threads that race for a device word, which starts as 0.
SHAKEDOWN_KERNEL bool is_first(std::uint64_t* word) {
  if (*word != 0) return false;
#ifdef __CUDA_ARCH__
  return atomicExch(reinterpret_cast<unsigned long long*>(word), 1) == 0;
#else
  *word = 1;
  return true;
#endif
}

template <class... Pointers>
bool are_aligned(Pointers... pointers) {
  return (reinterpret_cast<std::uintptr_t>(pointers) | ...) % 16 == 0;
}

// Calls work.operator()<W>() with as many lanes as fill 16 bytes if they divide `count`, else 1.
template <class T, class Work>
void with_lanes(Index count, Work work) {
  if (count % kFullLanes<T> == 0) return work.template operator()<kFullLanes<T>>();
  work.template operator()<1>();
}

inline std::logic_error unsupported(DType type) {
  return std::logic_error(std::string("this kernel cannot compute in ") + name_of(type));
}

// Calls work.operator()<T>() with the executor's type for a floating-point `type`.
template <class Exec, class Work>
auto with_type(DType type, Work work) {
  if (type == DType::f64) return work.template operator()<double>();
  if (type == DType::f16) return work.template operator()<typename Exec::Half>();
  if (type == DType::bf16) return work.template operator()<typename Exec::BFloat16>();
  if (type != DType::f32) throw unsupported(type);
  return work.template operator()<float>();
}

// A tensor seen as [outer, count, inner].
struct Channels {
  Index outer = 1;
  Index count = 1;
  Index inner = 1;

  SHAKEDOWN_KERNEL Index elements() const { return outer * count * inner; }
  SHAKEDOWN_KERNEL Index per_channel() const { return outer * inner; }
  SHAKEDOWN_KERNEL Index channel_of(Index element) const {
    return (inner == 1 ? element : element / inner) % count;
  }
  // Where one of a channel's values lies.
  SHAKEDOWN_KERNEL Index element_of(Index channel, Index value) const {
    return (value / inner * count + channel) * inner + value % inner;
  }
  // Which of its channel's values an element is.
  SHAKEDOWN_KERNEL Index value_of(Index element) const {
    return element / (count * inner) * inner + element % inner;
  }
  // How many channels lie side by side, for with_lanes.
  Index adjacent() const { return inner == 1 ? count : 1; }
};

struct Rows {
  Index count;
  Index length;  // Of a team's loops. Long rows get larger teams.
};

// Of W neighbouring channels.
struct Place {
  Index element;
  Index channel;
  Index value;  // See Channels::value_of.
};

template <int K>
using Counts = std::array<std::uint64_t, K>;

// Device words that counts are added to. A count whose word is null is dropped.
template <int K>
using Totals = std::array<std::uint64_t*, K>;

template <class T, int W>
struct TwoSums {
  Lanes<T, W> first;
  Lanes<T, W> second;
};

// Finishes a sweep by storing its first sum, times a factor.
template <class T>
struct StoreSum {
  T* out;
  double factor;

  SHAKEDOWN_KERNEL void operator()(Index channel, double sum, double /*unused*/) const {
    out[channel] = static_cast<T>(static_cast<Wide<T>>(sum * factor));
  }
};

}  // namespace shakedown
