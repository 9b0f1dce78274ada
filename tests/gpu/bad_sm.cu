// Preloaded, it makes cuBLASLt go wrong in ways that depend on the SMs.
//
// With BAD_SM=N it flips a bit of a product if SM N can run the product's stream. It does so in one
// call of BAD_SM_EVERY, from call BAD_SM_CALL on, and in the same element if BAD_SM_FIXED is set.
//
// With BAD_CLUSTERS it runs every product in clusters of four blocks, which pairs of SMs refuse.
//
// With BAD_SPLIT it plants nothing, but makes the calls with which a healthy Hopper gives wrong
// bits. It clears the result and tries such a product on 2, 4 and 10 SMs, which is refused, and
// then runs it on 66. Nothing waits for the clearing, so it overwrites a part of that result. It
// does this to "all" products, or to those that were confined to "subsets".
#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

#define FROM_DRIVER(function) \
  (reinterpret_cast<decltype(function)*>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #function)))

namespace {

__device__ unsigned long long latest_spoilt;

__global__ void spoil_on(unsigned bad, unsigned long long call, std::uint16_t* element) {
  unsigned sm = 0;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  for (const long long began = clock64(); clock64() - began < 10'000;) {
  }
#endif
  if (sm == bad && threadIdx.x == 0 && atomicExch(&latest_spoilt, call) != call) *element ^= 1;
}

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::strtoull(text, nullptr, 10);
}

void spoil(void* result, cudaStream_t stream) {
  static std::uint64_t calls = 0;
  static std::mt19937_64 random(std::chrono::steady_clock::now().time_since_epoch().count());
  if (++calls <= setting("BAD_SM_CALL", 0) || random() % setting("BAD_SM_EVERY", 1) != 0) return;
  const std::uint64_t element = setting("BAD_SM_FIXED", 0) != 0 ? 12345 : random() % 100'000;
  cudaLaunchConfig_t shape{1024, 1024, 0, stream};
  cudaLaunchKernelEx(&shape, spoil_on, setting("BAD_SM", 0), calls,
                     static_cast<std::uint16_t*>(result) + element);
}

cudaStream_t split_off(unsigned sms) {
  CUdevResource all{};
  CUdevResource group{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  CUstream stream = nullptr;
  unsigned groups = 1;
  FROM_DRIVER(cuDeviceGetDevResource)(0, &all, CU_DEV_RESOURCE_TYPE_SM);
  FROM_DRIVER(cuDevSmResourceSplitByCount)
  (&group, &groups, &all, nullptr, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, sms);
  FROM_DRIVER(cuDevResourceGenerateDesc)(&description, &group, 1);
  FROM_DRIVER(cuGreenCtxCreate)(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  FROM_DRIVER(cuGreenCtxStreamCreate)(&stream, context, CU_STREAM_NON_BLOCKING, 0);
  return stream;
}

bool takes_the_bad_split(cudaStream_t stream) {
  const char* which = std::getenv("BAD_SPLIT");
  if (which == nullptr) return false;
  CUgreenCtx context = nullptr;
  FROM_DRIVER(cuStreamGetGreenCtx)(stream, &context);
  return context != nullptr || std::string(which) == "all";
}

std::uint64_t bytes_in_bf16(cublasLtMatrixLayout_t layout) {
  static auto* const ask = reinterpret_cast<decltype(cublasLtMatrixLayoutGetAttribute)*>(
      dlsym(RTLD_NEXT, "cublasLtMatrixLayoutGetAttribute"));
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  ask(layout, CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, sizeof rows, nullptr);
  ask(layout, CUBLASLT_MATRIX_LAYOUT_COLS, &columns, sizeof columns, nullptr);
  return 2 * rows * columns;
}

}  // namespace

// NOLINTBEGIN(readability-*): the names are cuBLASLt's.
extern "C" cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                         const void* alpha, const void* a,
                                         cublasLtMatrixLayout_t a_layout, const void* b,
                                         cublasLtMatrixLayout_t b_layout, const void* beta,
                                         const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                         cublasLtMatrixLayout_t d_layout,
                                         const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                                         size_t bytes, cudaStream_t stream) {
  static auto* const real =
      reinterpret_cast<decltype(cublasLtMatmul)*>(dlsym(RTLD_NEXT, "cublasLtMatmul"));
  static auto* const configure = reinterpret_cast<decltype(cublasLtMatmulAlgoConfigSetAttribute)*>(
      dlsym(RTLD_NEXT, "cublasLtMatmulAlgoConfigSetAttribute"));
  cublasLtMatmulAlgo_t chosen = *algorithm;
  const auto multiply = [&](cudaStream_t on) {
    return real(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
                &chosen, workspace, bytes, on);
  };
  const bool splits = takes_the_bad_split(stream);
  const std::uint16_t shape = CUBLASLT_CLUSTER_SHAPE_4x1x1;
  if (splits || setting("BAD_CLUSTERS", 0) != 0)
    configure(&chosen, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, &shape, sizeof shape);
  if (!splits) {
    const cublasStatus_t status = multiply(stream);
    if (status == CUBLAS_STATUS_SUCCESS && std::getenv("BAD_SM") != nullptr) spoil(d, stream);
    return status;
  }
  static const std::array subsets = {split_off(2), split_off(4), split_off(10), split_off(66)};
  cudaStreamSynchronize(stream);
  cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
  for (std::size_t i = 0; i < subsets.size() && status != CUBLAS_STATUS_SUCCESS; ++i) {
    cudaMemsetAsync(d, 0, bytes_in_bf16(d_layout), subsets.at(i));
    status = multiply(subsets.at(i));
    cudaGetLastError();
  }
  for (cudaStream_t subset : subsets) cudaStreamSynchronize(subset);
  return status;
}
// NOLINTEND(readability-*)
