#include "worker/replica/cuda/gpu.h"

namespace shakedown {

Gpu::Gpu(Device& device)
    : device_(device),
      stream_(CREATED(Stream, cudaStreamCreateWithFlags, cudaStreamNonBlocking)),
      scratch_(device),
      workspace_(device) {
  int index = 0;
  CHECKED(cudaGetDevice(&index));
  CHECKED(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, index));
}

cudnnHandle_t Gpu::cudnn() {
  if (!cudnn_) {
    cudnn_ = CREATED(decltype(cudnn_), cudnnCreate);
    CHECKED(cudnnSetStream(cudnn_.get(), stream()));
  }
  return cudnn_.get();
}

cublasLtHandle_t Gpu::cublas() {
  if (!cublas_) cublas_ = CREATED(decltype(cublas_), cublasLtCreate);
  return cublas_.get();
}

}  // namespace shakedown
