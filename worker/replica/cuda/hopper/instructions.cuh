// The instructions of sm_90a that matrix products are built from. Addresses in shared memory are
// 32-bit numbers. Code for any other GPU gets empty functions.
#pragma once

#include <cuda.h>
#include <cuda_bf16.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "worker/replica/ops/gemm.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SHAKEDOWN_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define SHAKEDOWN_HOPPER(...)
#endif
#define SHAKEDOWN_USED [[maybe_unused]]

namespace shakedown::hopper {

using Address = std::uint32_t;

// A barrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
struct Barrier {
  Address at;

  __device__ void prepare(SHAKEDOWN_USED int arrivals) const {
    SHAKEDOWN_HOPPER("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals));
  }
  __device__ void arrive_and_expect(SHAKEDOWN_USED int bytes) const {
    SHAKEDOWN_HOPPER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes)
                     : "memory");
  }
  __device__ void arrive() const {
    SHAKEDOWN_HOPPER("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory");
  }
  // At the same place in that block of the cluster.
  __device__ void arrive_in(SHAKEDOWN_USED int block) const {
    SHAKEDOWN_HOPPER(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(at),
        "r"(block)
        : "memory");
  }
  __device__ void await(SHAKEDOWN_USED int parity) const {
    SHAKEDOWN_HOPPER(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "@!over bra again; }" ::"r"(at),
        "r"(parity)
        : "memory");
  }
};

// For so many threads of the block.
template <int kCount>
__device__ void meet() {
  SHAKEDOWN_HOPPER("bar.sync 1, %0;" ::"n"(kCount) : "memory");
}

// For all threads of the cluster. It also publishes barriers that were just prepared.
__device__ inline void meet_in_cluster() {
  SHAKEDOWN_HOPPER(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::
          : "memory");
}

// The copy engine reads zeros past the end of an axis, and writes nothing there. To get that at the
// end of any range of rows, a map has an axis of kFarRow rows, on which the range ends last. Two
// more axes add the range's end to the address, and take kFarRow rows off it again modulo 2^64.
inline constexpr int kFarRow = 1 << 30;
inline constexpr std::uint64_t kWrappingStride = std::uint64_t{1} << 34;

// A corner of a box, counted from the start of a range of rows.
struct Corner {
  const CUtensorMap* map = nullptr;
  RowRange range;
  int row = 0;
  int column = 0;
};

#define SHAKEDOWN_CORNER(corner)                                                               \
  "l"((corner).map), "r"((corner).column), "r"(kFarRow - (corner).range.count + (corner).row), \
      "r"((corner).range.first + (corner).range.count), "r"(kFarRow)

__device__ inline void load_box(SHAKEDOWN_USED Corner from, SHAKEDOWN_USED Address to,
                                SHAKEDOWN_USED Barrier done) {
  SHAKEDOWN_HOPPER(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%5], [%0, {%1, %2, %3, %4}], [%6];" ::SHAKEDOWN_CORNER(from),
      "r"(to), "r"(done.at)
      : "memory");
}

__device__ inline void load_bytes(SHAKEDOWN_USED const void* from, SHAKEDOWN_USED int bytes,
                                  SHAKEDOWN_USED Address to, SHAKEDOWN_USED Barrier done) {
  SHAKEDOWN_HOPPER(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(done.at)
      : "memory");
}

// Into both blocks of a cluster of two.
__device__ inline void load_box_for_both(SHAKEDOWN_USED Corner from, SHAKEDOWN_USED Address to,
                                         SHAKEDOWN_USED Barrier done) {
  SHAKEDOWN_HOPPER(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%5], [%0, {%1, %2, %3, %4}], [%6], %7;" ::SHAKEDOWN_CORNER(from),
      "r"(to), "r"(done.at), "h"(std::uint16_t{3})
      : "memory");
}

__device__ inline void store_box(SHAKEDOWN_USED Corner to, SHAKEDOWN_USED Address from) {
  SHAKEDOWN_HOPPER(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::SHAKEDOWN_CORNER(to),
      "r"(from)
      : "memory");
}

// Until this thread's stores, but for the latest, have read their boxes.
__device__ inline void await_earlier_box() {
  SHAKEDOWN_HOPPER("cp.async.bulk.wait_group.read 1;" ::: "memory");
}
__device__ inline void await_all_stores() {
  SHAKEDOWN_HOPPER("cp.async.bulk.wait_group 0;" ::: "memory");
}
__device__ inline void show_to_copy_engine() {
  SHAKEDOWN_HOPPER("fence.proxy.async.shared::cta;" ::: "memory");
}

// A warp's 16 x 16 elements, from the places that its sums have. Each thread names half a row.
__device__ inline void store_square(SHAKEDOWN_USED Address half_row,
                                    SHAKEDOWN_USED std::array<std::uint32_t, 4> pairs) {
  SHAKEDOWN_HOPPER(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(half_row),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
      : "memory");
}

__device__ inline float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// A thread's share of the 64 x N sums of four warps, and of 64 x 16 elements of A.
template <std::size_t N>
using Sums = std::array<float, N / 2>;
using Fragment = std::array<std::uint32_t, 4>;

// clang-format off
#define SHAKEDOWN_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SHAKEDOWN_16(i) SHAKEDOWN_4(i), SHAKEDOWN_4((i) + 4), SHAKEDOWN_4((i) + 8), SHAKEDOWN_4((i) + 12)
#define SHAKEDOWN_32(i) SHAKEDOWN_16(i), SHAKEDOWN_16((i) + 16)
#define SHAKEDOWN_64(i) SHAKEDOWN_32(i), SHAKEDOWN_32((i) + 32)
#define SHAKEDOWN_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define SHAKEDOWN_THIRTY(a, b, c) SHAKEDOWN_TEN(a) SHAKEDOWN_TEN(b) SHAKEDOWN_TEN(c)
#define SHAKEDOWN_SIXTY SHAKEDOWN_THIRTY(, 1, 2) SHAKEDOWN_THIRTY(3, 4, 5)
#define SHAKEDOWN_MULTIPLY_IN(types, width, add, operands, ...)                     \
  SHAKEDOWN_HOPPER("{ .reg .pred add; setp.ne.b32 add, " add ", 0;"                 \
                   "wgmma.mma_async.sync.aligned.m64n" width "k16.f32." types " {" \
                   operands "; }" : __VA_ARGS__)
#define SHAKEDOWN_MULTIPLY(...)                      \
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {  \
    SHAKEDOWN_MULTIPLY_IN("bf16.bf16", __VA_ARGS__); \
  } else {                                           \
    SHAKEDOWN_MULTIPLY_IN("f16.f16", __VA_ARGS__);   \
  }
#define SHAKEDOWN_SHARED "l"(a), "l"(b), "r"(int{add}), "n"(int{kDownA}), "n"(int{kDownB})

// NOLINTBEGIN(bugprone-branch-clone): only the compiler for Hopper sees them differ.

// Starts 16 terms of each sum. In a matrix that is "down", they lie in 16 rows and not in one.
template <class T, bool kDownA, bool kDownB, std::size_t kCount>
__device__ void multiply(SHAKEDOWN_USED std::array<float, kCount>& sums, SHAKEDOWN_USED std::uint64_t a,
                         SHAKEDOWN_USED std::uint64_t b, SHAKEDOWN_USED bool add) {
  if constexpr (kCount == 32) {
    SHAKEDOWN_MULTIPLY("64", "%34", SHAKEDOWN_THIRTY(, 1, 2) "%30, %31}, %32, %33, add, 1, 1, %35, %36",
                       SHAKEDOWN_32(0) : SHAKEDOWN_SHARED)
  } else if constexpr (kCount == 64) {
    SHAKEDOWN_MULTIPLY("128", "%66", SHAKEDOWN_SIXTY "%60, %61, %62, %63}, %64, %65, add, 1, 1, %67, %68",
                       SHAKEDOWN_64(0) : SHAKEDOWN_SHARED)
  } else {
    SHAKEDOWN_MULTIPLY("256", "%130", SHAKEDOWN_SIXTY SHAKEDOWN_THIRTY(6, 7, 8) SHAKEDOWN_THIRTY(9, 10, 11)
                       "%120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, add, 1, 1, %131, %132",
                       SHAKEDOWN_64(0), SHAKEDOWN_64(64) : SHAKEDOWN_SHARED)
  }
}

// The same with A in registers, and a B that is "down".
template <class T>
__device__ void multiply(SHAKEDOWN_USED Sums<128>& sums, SHAKEDOWN_USED const Fragment& a,
                         SHAKEDOWN_USED std::uint64_t b, SHAKEDOWN_USED bool add) {
  SHAKEDOWN_MULTIPLY("128", "%69", SHAKEDOWN_SIXTY "%60, %61, %62, %63}, {%64, %65, %66, %67}, %68, add, 1, 1, 1",
                     SHAKEDOWN_64(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}))
}

// NOLINTEND(bugprone-branch-clone)
// clang-format on

__device__ inline void begin_batch() {
  SHAKEDOWN_HOPPER("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ inline void end_batch() {
  SHAKEDOWN_HOPPER("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// For all batches of products but the latest so many.
template <int kLeft>
__device__ void await_batches() {
  SHAKEDOWN_HOPPER("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

// Keeps the compiler from moving any use of these registers across this place.
template <std::size_t kCount>
__device__ void pin(SHAKEDOWN_USED std::array<float, kCount>& sums) {
  if constexpr (kCount == 32) {  // NOLINT(bugprone-branch-clone)
    SHAKEDOWN_HOPPER("" : SHAKEDOWN_32(0)::"memory");
  } else if constexpr (kCount == 64) {
    SHAKEDOWN_HOPPER("" : SHAKEDOWN_64(0)::"memory");
  } else {
    SHAKEDOWN_HOPPER("" : SHAKEDOWN_64(0), SHAKEDOWN_64(64)::"memory");
  }
}

#undef SHAKEDOWN_HOPPER
#undef SHAKEDOWN_USED
#undef SHAKEDOWN_CORNER
#undef SHAKEDOWN_4
#undef SHAKEDOWN_16
#undef SHAKEDOWN_32
#undef SHAKEDOWN_64
#undef SHAKEDOWN_TEN
#undef SHAKEDOWN_THIRTY
#undef SHAKEDOWN_SIXTY
#undef SHAKEDOWN_MULTIPLY_IN
#undef SHAKEDOWN_MULTIPLY
#undef SHAKEDOWN_SHARED

}  // namespace shakedown::hopper
