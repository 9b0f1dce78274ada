// The kernels of grouped products. The sizes of the groups are known only on the device, and
// cuBLASLt 13.0 needs them on the host.
#pragma once

#include <cuda_runtime_api.h>

#include "worker/replica/ops/gemm.h"

namespace shakedown {

struct GroupedCall {
  const void* a;
  const void* b;
  void* c;
  const std::int32_t* starts;
  int multiprocessors;
  cudaStream_t stream;
};

// In 16 bits on an H100 or its like, with every row aligned to 16 bytes.
bool fits_hopper_kernel(const GemmSpec& spec);
void launch_hopper_kernel(const GemmSpec& spec, const GroupedCall& call);

// For everything else.
void launch_portable_kernel(const GemmSpec& spec, const GroupedCall& call);

}  // namespace shakedown
