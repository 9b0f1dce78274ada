// Two blocks share a tile of 256 x 256 results, and the boxes of B. In each, one warp has the copy
// engine fill a ring of stages, and eight warps multiply. One warp computes all of a sum, in order.
#include "worker/replica/cuda/driver.h"
#include "worker/replica/cuda/grouped/grouped.h"
#include "worker/replica/cuda/grouped/hopper_instructions.cuh"
#include "worker/replica/cuda/grouped/tiles.cuh"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

using namespace hopper;

constexpr int kBox = 64;  // Elements along each side. A row is one period of the swizzle.
constexpr int kRowBytes = 2 * kBox;
constexpr int kBoxBytes = kBox * kRowBytes;
constexpr int kTile = 4 * kBox;
constexpr int kPair = 2;
constexpr int kStages = 4;
constexpr int kStageBytes = 6 * kBoxBytes;  // Two boxes of A, and four of B.
constexpr int kWorkers = 8;                 // The warps that multiply.
constexpr int kWarpRows = 16;
constexpr int kStripBytes = kWarpRows * kRowBytes;  // Each of them stores through two strips.
constexpr int kStripsAt = kStages * kStageBytes;
constexpr int kBarriersAt = kStripsAt + 2 * kWorkers * kStripBytes;
constexpr int kSharedBytes = kBarriersAt + 2 * 8 * kStages;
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

// A position in the ring of stages.
struct Ring {
  Address base;
  int stage = 0;
  int parity = 0;

  __device__ Address box(int index) const { return base + stage * kStageBytes + index * kBoxBytes; }
  __device__ Barrier filled() const { return {base + kBarriersAt + 8 * stage}; }
  __device__ Barrier emptied() const { return {base + kBarriersAt + 8 * (kStages + stage)}; }
  __device__ void advance() {
    stage = (stage + 1) % kStages;
    parity ^= stage == 0 ? 1 : 0;
  }
};

template <bool kDown>
__device__ Corner corner_of(const CUtensorMap& map, RowRange range, int outer, int term) {
  return {&map, range, kDown ? term : outer, kDown ? outer : term};
}

template <bool kDownA, bool kDownB>
__device__ void load_tile(const Problem& p, const Tile& tile, Ring& ring) {
  for (int term = 0; term < tile.terms; term += kBox, ring.advance()) {
    ring.emptied().await(ring.parity ^ 1);
    ring.filled().arrive_and_expect(kStageBytes);
    for (int i = 0; i < 2; ++i) {
      const int of_b = static_cast<int>(blockIdx.x) % kPair * 2 + i;
      load_box(corner_of<kDownA>(p.a, tile.a, tile.row + i * kBox, term), ring.box(i),
               ring.filled());
      load_box_for_both(corner_of<kDownB>(p.b, tile.b, tile.column + of_b * kBox, term),
                        ring.box(2 + of_b), ring.filled());
    }
  }
}

// The tensor cores' name for 16 terms of neighbouring boxes: the address, the distances to the next
// box and to the next 8 rows, all in units of 16 bytes, and the swizzle.
template <bool kDown>
__device__ std::uint64_t describe_terms(Address box, int part) {
  constexpr std::uint64_t kLayout = std::uint64_t{1} << 62 |
                                    std::uint64_t{8 * kRowBytes / 16} << 32 |
                                    std::uint64_t{kDown ? kBoxBytes / 16 : 1} << 16;
  return kLayout | ((box + part * (kDown ? 16 * kRowBytes : 32)) & 0x3ffff) / 16;
}

template <class T, bool kDownA, bool kDownB>
__device__ void multiply_tile(const Tile& tile, Ring& ring, int warp, int lane, Sums& sums) {
  Barrier earlier{};
  for (int stage = 0; stage * kBox < tile.terms; ++stage, ring.advance()) {
    ring.filled().await(ring.parity);
    begin_products();
#pragma unroll
    for (int part = 0; part < kBox / 16; ++part) {
      multiply<T, kDownA, kDownB>(sums, describe_terms<kDownA>(ring.box(warp / 4), part),
                                  describe_terms<kDownB>(ring.box(2), part), stage + part > 0);
    }
    await_earlier_products();
    if (stage > 0 && lane < kPair) earlier.arrive_in(lane);
    earlier = ring.emptied();
  }
  await_sums(sums);
  if (lane < kPair) earlier.arrive_in(lane);
}

template <class T>
__device__ void store_tile(const Problem& p, const Tile& tile, Address strips, int warp, int lane,
                           const Sums& sums) {
#pragma unroll
  for (int box = 0; box < kTile / kBox; ++box) {
    const Address strip = strips + box % 2 * kStripBytes;
    if (lane == 0) await_earlier_box();
    __syncwarp();
#pragma unroll
    for (int square = 0; square < kBox / 16; ++square) {
      Lanes<T, 8> values{};
      for (int i = 0; i < 8; ++i) values[i] = sums[32 * box + 8 * square + i];
      const Packed<T, 8> rounded = narrow<T, 8>(values);
      std::array<std::uint32_t, 4> pairs{};
      std::memcpy(&pairs, &rounded, sizeof pairs);
      store_square(strip + lane % 16 * kRowBytes + ((2 * square + lane / 16) ^ lane % 8) * 16,
                   pairs);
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
  // NOLINTNEXTLINE(*-avoid-c-arrays, *-redundant-declaration)
  extern __shared__ __align__(1024) std::byte stages[];
  Ring ring{static_cast<Address>(__cvta_generic_to_shared(stages))};
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarp, 0);
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  if (warp == 0 && lane < kStages) {
    Ring{ring.base, lane}.filled().prepare(1);
    Ring{ring.base, lane}.emptied().prepare(kPair * kWorkers);
  }
  __syncwarp();
  meet_in_cluster();
  if (warp < kWorkers) {
    Sums sums{};
    for_each_half_tile<kDownA, kDownB>(p, [&](const Tile& tile) {
      multiply_tile<T, kDownA, kDownB>(tile, ring, warp, lane, sums);
      store_tile<T>(p, tile, ring.base + kStripsAt + 2 * warp * kStripBytes, warp, lane, sums);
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

// See kFarRow.
CUtensorMap map_matrix(const void* data, const GemmSpec::Matrix& matrix, unsigned box_rows) {
  static auto* const encode = DRIVER(cuTensorMapEncodeTiled);
  constexpr cuuint64_t kAny = std::numeric_limits<int>::max() - 0xffff;
  const auto columns = static_cast<cuuint64_t>(matrix.stride);
  const std::array<cuuint64_t, 4> sizes = {columns, kFarRow, kAny, kAny};
  const std::array<cuuint64_t, 3> strides = {2 * columns, 2 * columns,
                                             kWrappingStride - 2 * columns};
  const std::array<cuuint32_t, 4> box = {kBox, box_rows, 1, 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
  CUtensorMap map{};
  check_driver(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(data),
                      sizes.data(), strides.data(), box.data(), steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "cuTensorMapEncodeTiled");
  return map;
}

template <auto kKernel>
void launch_pairs(const Problem& problem, const GroupedCall& call) {
  CHECKED(cudaFuncSetAttribute(reinterpret_cast<const void*>(kKernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
  cudaLaunchAttribute pairs{};
  pairs.id = cudaLaunchAttributeClusterDimension;
  pairs.val.clusterDim = {kPair, 1, 1};
  const cudaLaunchConfig_t config{
      call.multiprocessors / kPair * kPair, kBlockThreads, kSharedBytes, call.stream, &pairs, 1};
  CHECKED(cudaLaunchKernelEx(&config, kKernel, problem));
}

template <class T>
void launch_in(const GemmSpec& spec, const GroupedCall& call) {
  const Problem problem{map_matrix(call.a, spec.a, kBox), map_matrix(call.b, spec.b, kBox),
                        map_matrix(call.c, spec.c, kWarpRows), Groups(spec, call.starts)};
  if (spec.a.transposed) return launch_pairs<grouped_product_kernel<T, true, true>>(problem, call);
  if (spec.b.transposed)
    return launch_pairs<grouped_product_kernel<T, false, false>>(problem, call);
  launch_pairs<grouped_product_kernel<T, false, true>>(problem, call);
}

}  // namespace

bool fits_hopper_kernel(const GemmSpec& spec) {
  // Not if the driver has compiled it from older code.
  cudaFuncAttributes code{};
  CHECKED(cudaFuncGetAttributes(&code, grouped_product_kernel<__nv_bfloat16, true, true>));
  const auto fits = [](const GemmSpec::Matrix& matrix) {
    return matrix.stride % 8 == 0 && matrix.alignment % 16 == 0;
  };
  return code.ptxVersion == 90 && code.binaryVersion == 90 && size_of(spec.type) == 2 &&
         fits(spec.a) && fits(spec.b) && fits(spec.c);
}

void launch_hopper_kernel(const GemmSpec& spec, const GroupedCall& call) {
  spec.type == DType::f16 ? launch_in<__half>(spec, call) : launch_in<__nv_bfloat16>(spec, call);
}

}  // namespace shakedown
