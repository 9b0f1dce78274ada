// What all our kernels share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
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
SHAKEDOWN_KERNEL void narrow_two(__nv_bfloat16* to, float first, float second) {
  const __nv_bfloat162 both = __floats2bfloat162_rn(first, second);
  std::memcpy(static_cast<void*>(to), static_cast<const void*>(&both), sizeof both);
}

template <>
SHAKEDOWN_KERNEL void narrow_two(__half* to, float first, float second) {
  const __half2 both = __floats2half2_rn(first, second);
  std::memcpy(static_cast<void*>(to), static_cast<const void*>(&both), sizeof both);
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
