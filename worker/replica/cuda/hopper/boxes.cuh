// Matrices of 16-bit elements as the copy engine and the tensor cores take them: in square boxes,
// which pass through a ring of stages in shared memory.
#pragma once

#include <limits>

#include "worker/replica/cuda/driver.h"
#include "worker/replica/cuda/hopper/instructions.cuh"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown::hopper {

inline constexpr int kBox = 64;  // Elements along each side. A row is one period of the swizzle.
inline constexpr int kRowBytes = 2 * kBox;
inline constexpr int kBoxBytes = kBox * kRowBytes;
inline constexpr int kBarrierBytes = 1024;  // Boxes are aligned to this.

// See kFarRow.
inline CUtensorMap map_matrix(const void* data, Index width, unsigned box_rows = kBox) {
  static auto* const encode = DRIVER(cuTensorMapEncodeTiled);
  constexpr cuuint64_t kAny = std::numeric_limits<int>::max() - 0xffff;
  const auto columns = static_cast<cuuint64_t>(width);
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

// The tensor cores' name for 16 terms of neighbouring boxes: the address, the distances to the next
// box and to the next 8 rows, all in units of 16 bytes, and the swizzle.
template <bool kDown>
__device__ std::uint64_t describe_terms(Address box, int part) {
  constexpr std::uint64_t kHigh = 1U << 30 | 8 * kRowBytes / 16;
  const std::uint32_t first = (box & 0x3ffff) / 16 | (kDown ? kBoxBytes / 16 : 1) << 16;
  const int further = kDown ? part * 16 * kRowBytes : part / 4 * kBoxBytes + part % 4 * 32;
  return kHigh << 32 | (first + further / 16);
}

__device__ inline std::byte* shared_memory() {
  // NOLINTNEXTLINE(*-avoid-c-arrays, *-redundant-declaration)
  extern __shared__ __align__(kBarrierBytes) std::byte all_shared_memory[];
  return all_shared_memory;
}

// The compiler then knows that it is the same in the whole warp.
__device__ inline int warp_number() {
  return __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarp, 0);
}

// A position in the ring. Its barriers lie at the start of shared memory, and its stages at kStart.
template <int kStages, int kStageBytes, int kStart>
struct StageRing {
  static constexpr int kSharedBytes = kStart + kStages * kStageBytes;

  // For all threads of the cluster. So many arrivals empty a stage.
  static __device__ StageRing prepare(int readers) {
    const auto start = static_cast<Address>(__cvta_generic_to_shared(shared_memory()));
    // If several threads prepare one each, synccheck overflows its table of barriers.
#pragma unroll
    for (int each = 0; each < kStages; ++each) {
      if (threadIdx.x != 0) continue;
      StageRing{start, each}.filled().prepare(1);
      StageRing{start, each}.emptied().prepare(readers);
    }
    __syncwarp();
    meet_in_cluster();
    return {start};
  }

  __device__ int offset(int box) const { return kStart + stage * kStageBytes + box * kBoxBytes; }
  __device__ Address box(int index) const { return base + offset(index); }
  __device__ Barrier filled() const { return {base + 8 * stage}; }
  __device__ Barrier emptied() const { return {base + 8 * (kStages + stage)}; }
  __device__ void advance() {
    stage = stage + 1 == kStages ? 0 : stage + 1;
    parity ^= stage == 0 ? 1 : 0;
  }
  // Waits until the stage is empty. So many bytes must then come.
  __device__ void begin_filling(int bytes) const {
    emptied().await(parity ^ 1);
    filled().arrive_and_expect(bytes);
  }

  Address base = 0;
  int stage = 0;
  int parity = 0;
};

template <auto kKernel, class Ring, class Problem>
void launch_with_ring(unsigned blocks, unsigned threads, unsigned cluster, cudaStream_t stream,
                      const Problem& problem) {
  CHECKED(cudaFuncSetAttribute(reinterpret_cast<const void*>(kKernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, Ring::kSharedBytes));
  cudaLaunchAttribute size{};
  size.id = cudaLaunchAttributeClusterDimension;
  size.val.clusterDim = {cluster, 1, 1};
  const cudaLaunchConfig_t config{blocks, threads, Ring::kSharedBytes, stream, &size, 1};
  CHECKED(cudaLaunchKernelEx(&config, kKernel, problem));
}

// Not on another GPU, and not if the driver has compiled the kernel from older code.
template <auto kKernel>
bool is_built_for_hopper() {
  cudaFuncAttributes code{};
  CHECKED(cudaFuncGetAttributes(&code, kKernel));
  return code.ptxVersion == 90 && code.binaryVersion == 90;
}

}  // namespace shakedown::hopper
