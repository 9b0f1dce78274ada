// Two blocks share a tile of 256 x 256 results, and the boxes of B. In each, one warp has the copy
// engine fill a ring of stages, and eight warps multiply. One warp computes all of a sum, in order.
#include "worker/replica/cuda/grouped/grouped.h"
#include "worker/replica/cuda/grouped/tiles.cuh"
#include "worker/replica/cuda/hopper/boxes.cuh"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

using namespace hopper;

constexpr int kTile = 4 * kBox;
constexpr int kPair = 2;
constexpr int kStages = 4;
constexpr int kStageBytes = 6 * kBoxBytes;  // Two boxes of A, and four of B.
constexpr int kWorkers = 8;                 // The warps that multiply.
constexpr int kWarpRows = 16;
constexpr int kStripBytes = kWarpRows * kRowBytes;  // Each of them stores through two strips.
// The barriers come first, then the strips, and then the stages.
using Ring = StageRing<kStages, kStageBytes, kBarrierBytes + 2 * kWorkers * kStripBytes>;
constexpr int kBlockThreads = (kWorkers + 1) * kWarp;

struct Problem {
  CUtensorMap a;
  CUtensorMap b;
  CUtensorMap c;
  Groups groups;
};

// `row` is that of this block's half.
template <bool kDownA, bool kDownB, class Work>
__device__ void for_each_half_tile(const Problem& p, Work work) {
  for_each_tile<kTile>(p.groups, kDownA, kDownB, static_cast<int>(blockIdx.x) / kPair,
                       static_cast<int>(gridDim.x) / kPair, [&](Tile tile) {
                         tile.row += static_cast<int>(blockIdx.x) % kPair * kTile / kPair;
                         // An empty group multiplies one stage of zeros.
                         tile.terms = std::max(tile.terms, 1);
                         work(tile);
                       });
}

template <bool kDown>
__device__ Corner corner_of(const CUtensorMap& map, RowRange range, int outer, int term) {
  return {&map, range, kDown ? term : outer, kDown ? outer : term};
}

template <bool kDownA, bool kDownB>
__device__ void load_tile(const Problem& p, const Tile& tile, Ring& ring) {
  for (int term = 0; term < tile.terms; term += kBox, ring.advance()) {
    ring.begin_filling(kStageBytes);
    for (int i = 0; i < 2; ++i) {
      const int of_b = static_cast<int>(blockIdx.x) % kPair * 2 + i;
      load_box(corner_of<kDownA>(p.a, tile.a, tile.row + i * kBox, term), ring.box(i),
               ring.filled());
      load_box_for_both(corner_of<kDownB>(p.b, tile.b, tile.column + of_b * kBox, term),
                        ring.box(2 + of_b), ring.filled());
    }
  }
}

template <class T, bool kDownA, bool kDownB>
__device__ void multiply_tile(const Tile& tile, Ring& ring, int warp, int lane, Sums<kTile>& sums) {
  Barrier earlier{};
  for (int stage = 0; stage * kBox < tile.terms; ++stage, ring.advance()) {
    ring.filled().await(ring.parity);
    begin_batch();
#pragma unroll
    for (int part = 0; part < kBox / 16; ++part) {
      multiply<T, kDownA, kDownB>(sums, describe_terms<kDownA>(ring.box(warp / 4), part),
                                  describe_terms<kDownB>(ring.box(2), part), stage + part > 0);
    }
    end_batch();
    await_batches<1>();
    if (stage > 0 && lane < kPair) earlier.arrive_in(lane);
    earlier = ring.emptied();
  }
  await_batches<0>();
  pin(sums);
  if (lane < kPair) earlier.arrive_in(lane);
}

template <class T>
__device__ void store_tile(const Problem& p, const Tile& tile, Address strips, int warp, int lane,
                           const Sums<kTile>& sums) {
#pragma unroll
  for (int box = 0; box < kTile / kBox; ++box) {
    const Address strip = strips + box % 2 * kStripBytes;
    if (lane == 0) await_earlier_box();
    __syncwarp();
#pragma unroll
    for (int square = 0; square < kBox / 16; ++square) {
      Lanes<T, 8> values{};
      for (int i = 0; i < 8; ++i) values[i] = sums[32 * box + 8 * square + i];
      store_square(strip + lane % 16 * kRowBytes + ((2 * square + lane / 16) ^ lane % 8) * 16,
                   narrow<T, 8>(values).pairs);
    }
    show_to_copy_engine();
    __syncwarp();
    if (lane == 0)
      store_box({&p.c, tile.c, tile.row + warp * kWarpRows, tile.column + box * kBox}, strip);
  }
}

template <class T, bool kDownA, bool kDownB>
__global__ void __launch_bounds__(kBlockThreads, 1)
    grouped_product_kernel(const SHAKEDOWN_IN_PLACE Problem p) {
  const int warp = warp_number();
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  Ring ring = Ring::prepare(kPair * kWorkers);
  if (warp < kWorkers) {
    Sums<kTile> sums{};
    for_each_half_tile<kDownA, kDownB>(p, [&](const Tile& tile) {
      multiply_tile<T, kDownA, kDownB>(tile, ring, warp, lane, sums);
      store_tile<T>(p, tile, ring.base + kBarrierBytes + 2 * warp * kStripBytes, warp, lane, sums);
    });
    await_all_stores();
  } else if (lane == 0) {
    for_each_half_tile<kDownA, kDownB>(
        p, [&](const Tile& tile) { load_tile<kDownA, kDownB>(p, tile, ring); });
  }
  // The other block may still arrive at this one's barriers.
  __syncwarp();
  meet_in_cluster();
}

template <auto kKernel>
void launch_pairs(const Problem& problem, const GroupedCall& call) {
  // However the rows fall into groups, there are no more tiles than this.
  const Groups& all = problem.groups;
  const Index tiles = all.count * divide_up(all.m, kTile) * divide_up(all.n, kTile);
  launch_with_ring<kKernel, Ring>(std::min<Index>(call.multiprocessors / kPair, tiles) * kPair,
                                  kBlockThreads, kPair, call.stream, problem);
}

template <class T>
void launch_in(const GemmSpec& spec, const GroupedCall& call) {
  const Problem problem{map_matrix(call.a, spec.a.stride), map_matrix(call.b, spec.b.stride),
                        map_matrix(call.c, spec.c.stride, kWarpRows), Groups(spec, call.starts)};
  if (spec.a.transposed) return launch_pairs<grouped_product_kernel<T, true, true>>(problem, call);
  if (spec.b.transposed)
    return launch_pairs<grouped_product_kernel<T, false, false>>(problem, call);
  launch_pairs<grouped_product_kernel<T, false, true>>(problem, call);
}

}  // namespace

bool fits_hopper_kernel(const GemmSpec& spec) {
  const auto fits = [](const GemmSpec::Matrix& matrix) {
    return matrix.stride % 8 == 0 && matrix.alignment % 16 == 0;
  };
  return is_built_for_hopper<grouped_product_kernel<__nv_bfloat16, true, true>>() &&
         size_of(spec.type) == 2 && fits(spec.a) && fits(spec.b) && fits(spec.c);
}

void launch_hopper_kernel(const GemmSpec& spec, const GroupedCall& call) {
  spec.type == DType::f16 ? launch_in<__half>(spec, call) : launch_in<__nv_bfloat16>(spec, call);
}

}  // namespace shakedown
