// The instructions of sm_90a that a matrix product is built from. Addresses in shared memory are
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
  const CUtensorMap* map;
  RowRange range;
  int row;
  int column;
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

// A thread's share of the 64 x 256 sums of four warps.
using Sums = std::array<float, 128>;

#define SHAKEDOWN_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SHAKEDOWN_16(i) \
  SHAKEDOWN_4(i), SHAKEDOWN_4((i) + 4), SHAKEDOWN_4((i) + 8), SHAKEDOWN_4((i) + 12)
#define SHAKEDOWN_64(i) \
  SHAKEDOWN_16(i), SHAKEDOWN_16((i) + 16), SHAKEDOWN_16((i) + 32), SHAKEDOWN_16((i) + 48)
#define SHAKEDOWN_TEN(t)                                                                           \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t \
  "9, "
// clang-format off
#define SHAKEDOWN_MULTIPLY(types)                                                             \
  SHAKEDOWN_HOPPER(                                                                           \
      "{ .reg .pred add; setp.ne.b32 add, %130, 0;"                                           \
      "wgmma.mma_async.sync.aligned.m64n256k16.f32." types " {"                               \
      SHAKEDOWN_TEN() SHAKEDOWN_TEN(1) SHAKEDOWN_TEN(2) SHAKEDOWN_TEN(3) SHAKEDOWN_TEN(4)     \
      SHAKEDOWN_TEN(5) SHAKEDOWN_TEN(6) SHAKEDOWN_TEN(7) SHAKEDOWN_TEN(8) SHAKEDOWN_TEN(9)    \
      SHAKEDOWN_TEN(10) SHAKEDOWN_TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127}, " \
      "%128, %129, add, 1, 1, %131, %132; }"                                                  \
      : SHAKEDOWN_64(0), SHAKEDOWN_64(64)                                                     \
      : "l"(a), "l"(b), "r"(int{add}), "n"(int{kDownA}), "n"(int{kDownB}))
// clang-format on

// Starts 16 terms of each sum. In a matrix that is "down", they lie in 16 rows and not in one.
template <class T, bool kDownA, bool kDownB>
__device__ void multiply(SHAKEDOWN_USED Sums& sums, SHAKEDOWN_USED std::uint64_t a,
                         SHAKEDOWN_USED std::uint64_t b, SHAKEDOWN_USED bool add) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {  // NOLINT(bugprone-branch-clone)
    SHAKEDOWN_MULTIPLY("bf16.bf16");
  } else {
    SHAKEDOWN_MULTIPLY("f16.f16");
  }
}

__device__ inline void begin_products() {
  SHAKEDOWN_HOPPER("wgmma.fence.sync.aligned;" ::: "memory");
}

// Ends a batch of products, and waits for the batch before it.
__device__ inline void await_earlier_products() {
  SHAKEDOWN_HOPPER("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                       : "memory");
}
__device__ inline void await_sums(SHAKEDOWN_USED Sums& sums) {
  SHAKEDOWN_HOPPER("wgmma.wait_group.sync.aligned 0;"
                   : SHAKEDOWN_64(0), SHAKEDOWN_64(64)::"memory");
}

#undef SHAKEDOWN_HOPPER
#undef SHAKEDOWN_USED
#undef SHAKEDOWN_CORNER
#undef SHAKEDOWN_4
#undef SHAKEDOWN_16
#undef SHAKEDOWN_64
#undef SHAKEDOWN_TEN
#undef SHAKEDOWN_MULTIPLY

}  // namespace shakedown::hopper
