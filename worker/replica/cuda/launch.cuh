// What all our kernels share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "worker/replica/cuda/status.h"
#include "worker/replica/ops/executor.h"

// A kernel's parameter that is read where it lies. Pascal lacks that, and gives each thread a copy.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define SHAKEDOWN_IN_PLACE
#else
#define SHAKEDOWN_IN_PLACE __grid_constant__
#endif

namespace shakedown {

inline constexpr int kThreads = 256;
inline constexpr int kWarp = 32;

template <>
SHAKEDOWN_KERNEL Lanes<__nv_bfloat16, 2> widen_two<__nv_bfloat16>(std::uint32_t pair) {
  return {std::bit_cast<float>(pair << 16), std::bit_cast<float>(pair & 0xffff'0000)};
}

template <class Pair>
SHAKEDOWN_KERNEL std::uint32_t bits_of_pair(const Pair& both) {
  std::uint32_t pair = 0;
  std::memcpy(&pair, static_cast<const void*>(&both), sizeof pair);
  return pair;
}

template <>
SHAKEDOWN_KERNEL std::uint32_t narrow_two<__nv_bfloat16>(float first, float second) {
  return bits_of_pair(__floats2bfloat162_rn(first, second));
}

template <>
SHAKEDOWN_KERNEL std::uint32_t narrow_two<__half>(float first, float second) {
  return bits_of_pair(__floats2half2_rn(first, second));
}

constexpr Index divide_up(Index total, Index part) { return (total + part - 1) / part; }

// Enough blocks for `items`, but no more than `most`: the kernels stride over the rest.
inline unsigned blocks_for(Index items, Index most) {
  return static_cast<unsigned>(std::clamp<Index>(divide_up(items, kThreads), 1, most));
}

// Every kernel begins with this. From Hopper on, a kernel is launched while the one before it ends,
// which hides the gap between them, and waits here for that one's results.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct KernelFacts {
  int resident = 0;     // Blocks of kThreads on a multiprocessor.
  bool awaits = false;  // Not if the driver has compiled it from older code.
};

template <auto kKernel>
const KernelFacts& facts_of() {
  static const KernelFacts facts = [] {
    KernelFacts found;
    cudaFuncAttributes attributes{};
    CHECKED(cudaFuncGetAttributes(&attributes, kKernel));
    CHECKED(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&found.resident, kKernel, kThreads, 0));
    found.awaits = attributes.ptxVersion >= 90;
    return found;
  }();
  return facts;
}

template <auto kKernel, class... Arguments>
void launch(dim3 grid, dim3 block, cudaStream_t stream, const Arguments&... arguments) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid,   block,  0,
                                  stream, &early, facts_of<kKernel>().awaits ? 1U : 0U};
  CHECKED(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

__device__ inline Index thread_index() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index thread_count() { return Index{gridDim.x} * blockDim.x; }

// The result is in the warp's first thread.
template <class Number>
__device__ Number sum_over_warp(Number value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_down_sync(~0U, value, distance);
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ inline std::uint64_t sum_over_warp(std::uint64_t value) {
  const auto sum = [](std::uint64_t part) {
    return std::uint64_t{__reduce_add_sync(~0U, static_cast<std::uint32_t>(part))};
  };
  return sum(value & 0xffff) + (sum(value >> 16 & 0xffff) << 16) + (sum(value >> 32) << 32);
}
#endif

// Every thread of a block calls it. Integer sums are the same in any order.
template <class Work, std::size_t K>
__device__ void add_to_totals(const Work& work, const std::array<std::uint64_t, K>& sums) {
  // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
  __shared__ std::array<std::array<std::uint64_t, K>, kThreads / kWarp> warps;
#pragma unroll
  for (std::size_t k = 0; k < K; ++k) {
    if (work.totals[k] == nullptr) continue;
    const std::uint64_t sum = sum_over_warp(sums[k]);
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp][k] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= K || work.totals[threadIdx.x] == nullptr) return;
  std::uint64_t sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) sum += warps[warp][threadIdx.x];
  if (sum != 0) atomicAdd(reinterpret_cast<unsigned long long*>(work.totals[threadIdx.x]), sum);
}

// Every thread of a block of kThreads calls it. Integer sums are the same in any order.
__device__ inline void add_from_block(std::uint64_t* total, std::uint64_t value) {
  // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
  __shared__ std::array<std::uint64_t, kThreads / kWarp> warps;
  value = sum_over_warp(value);
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value += warps[warp];
    if (value != 0) atomicAdd(reinterpret_cast<unsigned long long*>(total), value);
  }
  __syncthreads();
}

}  // namespace shakedown
