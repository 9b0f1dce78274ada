#include "worker/replica/cuda/cuda_executor.cuh"
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/drills/native_drill_engine.h"

namespace shakedown {

std::unique_ptr<DrillEngine> make_cuda_drill_engine(Gpu& gpu) {
  return std::make_unique<NativeDrillEngine<CudaExecutor>>(CudaExecutor(gpu));
}

}  // namespace shakedown
