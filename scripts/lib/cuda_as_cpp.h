// Declares what nvcc has built in, so that clang-tidy can read a .cu file as C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

void __syncthreads();
unsigned long long atomicAdd(unsigned long long* total, unsigned long long value);
template <class Number>
Number __shfl_down_sync(unsigned mask, Number value, int distance);
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
