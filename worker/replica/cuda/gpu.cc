#include "worker/replica/cuda/gpu.h"

#include <fmt/format.h>

namespace shakedown {

Gpu::Gpu(Device& device)
    : device_(device),
      stream_(CREATED(Stream, cudaStreamCreateWithPriority, cudaStreamNonBlocking, -1)),
      side_(CREATED(Stream, cudaStreamCreateWithPriority, cudaStreamNonBlocking, 0)),
      scratch_(device),
      workspace_(device) {
  int index = 0;
  CHECKED(cudaGetDevice(&index));
  cudaDeviceProp own{};
  CHECKED(cudaGetDeviceProperties(&own, index));
  multiprocessors_ = own.multiProcessorCount;
  kind_ = fmt::format("{} {} {}", own.name, multiprocessors_, cublasLtGetVersion());
}

void Gpu::beside(const std::function<void()>& enqueue) {
  CHECKED(cudaEventRecord(forked_.get(), stream_.get()));
  CHECKED(cudaStreamWaitEvent(side_.get(), forked_.get()));
  is_beside_ = true;
  enqueue();
  is_beside_ = false;
  CHECKED(cudaEventRecord(joined_.get(), side_.get()));
}

void Gpu::await_beside() { CHECKED(cudaStreamWaitEvent(stream_.get(), joined_.get())); }

void Gpu::confine_to(cudaStream_t confined) {
  CHECKED(cudaStreamSynchronize(stream()));
  confined_ = confined;
  if (cudnn_) CHECKED(cudnnSetStream(cudnn_.get(), stream()));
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
