// Preloaded, it spoils one bf16 element of cuBLASLt's results, as a faulty GPU would.
// BAD_CUBLAS is "once", "nan" or "always"; BAD_CUBLAS_CALL is the first call that it strikes.
// With "slow" it spoils nothing, and computes each product twice.
#include <cublasLt.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <string>

namespace {

bool is_slow() {
  const char* how = std::getenv("BAD_CUBLAS");
  return how != nullptr && std::string(how) == "slow";
}

// A product that is added to its own result cannot be repeated.
bool adds(cublasLtMatmulDesc_t operation, const void* beta) {
  static auto* const ask = reinterpret_cast<decltype(cublasLtMatmulDescGetAttribute)*>(
      dlsym(RTLD_NEXT, "cublasLtMatmulDescGetAttribute"));
  std::int32_t type = 0;
  std::size_t written = 0;
  ask(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, &type, sizeof type, &written);
  return type == CUDA_R_64F ? *static_cast<const double*>(beta) != 0
                            : *static_cast<const std::int32_t*>(beta) != 0;
}

void spoil(void* result, cudaStream_t stream) {
  static long calls = 0;
  const char* how = std::getenv("BAD_CUBLAS");
  const char* first = std::getenv("BAD_CUBLAS_CALL");
  const long since = calls++ - (first == nullptr ? 0 : std::strtol(first, nullptr, 10));
  if (how == nullptr || since < 0 || (since > 0 && std::string(how) != "always")) return;
  std::uint16_t* element = static_cast<std::uint16_t*>(result) + 12345;
  std::uint16_t bits = 0;
  cudaMemcpyAsync(&bits, element, 2, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  bits = std::string(how) == "nan" ? 0x7fff : bits ^ 1;
  cudaMemcpyAsync(element, &bits, 2, cudaMemcpyHostToDevice, stream);
  cudaStreamSynchronize(stream);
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
  const auto multiply = [&] {
    return real(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
                algorithm, workspace, bytes, stream);
  };
  const cublasStatus_t status = multiply();
  if (is_slow())
    return status != CUBLAS_STATUS_SUCCESS || adds(operation, beta) ? status : multiply();
  spoil(d, stream);
  return status;
}
// NOLINTEND(readability-*)
