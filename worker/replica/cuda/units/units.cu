// Runs a unit's work once on every SM. A block takes more than half of an SM's shared memory, so no
// two blocks fit on one.
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"
#include "worker/replica/cuda/units/atomic.cuh"
#include "worker/replica/cuda/units/half.cuh"
#include "worker/replica/cuda/units/shuffle.cuh"
#include "worker/replica/cuda/units/tensor.cuh"
#include "worker/replica/units/portable_units.h"

namespace shakedown {
namespace {

using GpuOnlyUnits = UnitList<TensorUnit<TensorBf16>, TensorUnit<TensorFp16>,
                              TensorUnit<TensorTf32>, TensorUnit<TensorFp8>, TensorUnit<TensorInt8>,
                              TensorFp64Unit, Fp16Unit, ShuffleUnit, AtomicUnit, SharedUnit>;

__device__ std::uint32_t own_sm() {
  std::uint32_t sm = 0;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
#endif
  return sm;
}

template <class Unit>
__global__ void __launch_bounds__(kUnitThreads, 1)
    unit_kernel(const SHAKEDOWN_IN_PLACE UnitCall call, const SHAKEDOWN_IN_PLACE UnitShape shape,
                SmDefect defect, int shared_words) {
  extern __shared__ __align__(128) std::uint64_t shared[];  // NOLINT: CUDA's only form for this.
  const std::uint32_t sm = own_sm();
  const int copy = (static_cast<int>(blockIdx.x) + call.first_copy) % shape.copies;
  const UnitThread::Place place{copy, static_cast<int>(threadIdx.x), sm, shared, shared_words};
  UnitThread(call, shape, place).compute<Unit>(defect);
  // A block that gave way to another process can go on elsewhere.
  if (threadIdx.x == 0) call.sms[copy] = own_sm() == sm ? sm : kNoSm;
}

// Each block waits a little, so that the others go to other SMs.
__global__ void note_sms_kernel(std::uint32_t* seen) {
  await_earlier_kernels();
  if (own_sm() < kMostSms) seen[own_sm()] = 1;
#ifdef __CUDA_ARCH__
  for (const long long began = clock64(); clock64() - began < 20'000;) {
  }
#endif
}

template <class Unit>
UnitKernel prepare_kernel(const cudaDeviceProp& gpu) {
  const std::size_t over_half = gpu.sharedMemPerMultiprocessor / 2 + 1024;
  const std::size_t most = gpu.sharedMemPerBlockOptin;
  UnitKernel kernel{
      reinterpret_cast<const void*>(unit_kernel<Unit>),
      static_cast<int>(std::is_same_v<Unit, SharedUnit> ? most : std::min(over_half, most))};
  CHECKED(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kernel.shared_bytes));
  if constexpr (requires { Unit::kArchitecture; }) {
    // The driver may have compiled it from the code for an older GPU.
    cudaFuncAttributes attributes{};
    CHECKED(cudaFuncGetAttributes(&attributes, kernel.function));
    kernel.exists = attributes.ptxVersion >= Unit::kArchitecture;
  }
  return kernel;
}

template <class... Units>
void prepare_kernels(UnitList<Units...> /*list*/, const cudaDeviceProp& gpu, UnitKernels& kernels) {
  (kernels.emplace(Units::kName, prepare_kernel<Units>(gpu)), ...);
}

}  // namespace

UnitKernels prepare_unit_kernels(const cudaDeviceProp& gpu) {
  UnitKernels kernels;
  prepare_kernels(PortableUnits{}, gpu, kernels);
  prepare_kernels(GpuOnlyUnits{}, gpu, kernels);
  return kernels;
}

void launch_unit(const UnitKernel& kernel, UnitCall call, UnitShape shape, SmDefect defect,
                 cudaStream_t stream) {
  int shared_words = kernel.shared_bytes / 8;
  std::array<void*, 4> arguments = {&call, &shape, &defect, &shared_words};
  CHECKED(cudaLaunchKernel(kernel.function, shape.copies, shape.threads, arguments.data(),
                           kernel.shared_bytes, stream));
}

void launch_sm_census(std::uint32_t* seen, int sms, cudaStream_t stream) {
  launch<note_sms_kernel>(4 * sms, 4 * kThreads, stream, seen);
}

}  // namespace shakedown
