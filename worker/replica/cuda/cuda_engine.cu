#include "layers/kernels/all.h"
#include "worker/replica/cuda/cuda_executor.cuh"
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/ops/native_engine.h"

namespace shakedown {

std::unique_ptr<Engine> make_cuda_engine(Gpu& gpu) {
  return std::make_unique<NativeEngine<CudaExecutor>>(CudaExecutor(gpu));
}

}  // namespace shakedown
