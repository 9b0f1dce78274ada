// Declares what nvcc has built in, so that clang-tidy can read a .cu file as C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

void __syncthreads();
void __syncwarp();
unsigned __byte_perm(unsigned low, unsigned high, unsigned choice);
unsigned __vmaxu2(unsigned first, unsigned second);
unsigned __ballot_sync(unsigned mask, int vote);
size_t __cvta_generic_to_shared(const void* pointer);

#define ATOMIC(name)                       \
  template <class Number, class... Others> \
  Number name(Number* word, Others... operands)
ATOMIC(atomicAdd);
ATOMIC(atomicCAS);
ATOMIC(atomicExch);
ATOMIC(atomicMax);
ATOMIC(atomicOr);
ATOMIC(atomicXor);

#define SHUFFLE(name)     \
  template <class Number> \
  Number name(unsigned mask, Number value, int lane)
SHUFFLE(__shfl_sync);
SHUFFLE(__shfl_up_sync);
SHUFFLE(__shfl_down_sync);
SHUFFLE(__shfl_xor_sync);

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
