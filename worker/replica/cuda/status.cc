#include "worker/replica/cuda/status.h"

#include <array>
#include <string>

#include "worker/replica/host/nccl_log.h"

namespace shakedown {
namespace {

std::string function_name(std::string_view call) {
  return std::string(call.substr(0, call.find('(')));
}

const char* nccl_name(ncclResult_t status) {
  switch (status) {
    case ncclUnhandledCudaError: return "ncclUnhandledCudaError";
    case ncclSystemError: return "ncclSystemError";
    case ncclInternalError: return "ncclInternalError";
    case ncclInvalidArgument: return "ncclInvalidArgument";
    case ncclInvalidUsage: return "ncclInvalidUsage";
    case ncclRemoteError: return "ncclRemoteError";
    default: return "ncclResult_t";
  }
}

}  // namespace

DeviceError cuda_error(cudaError_t status, std::string_view call) {
  return {"cuda", status, cudaGetErrorName(status), cudaGetErrorString(status),
          function_name(call)};
}

std::string take_cudnn_words() {
  std::array<char, 1024> words{};
  cudnnGetLastErrorString(words.data(), words.size());
  return words.data();
}

void check(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) throw cuda_error(status, call);
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw DeviceError("cudnn", status, cudnnGetErrorString(status), take_cudnn_words(),
                    function_name(call));
}

void check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError("cublas", status, cublasLtGetStatusName(status),
                    cublasLtGetStatusString(status), function_name(call));
}

void check(ncclResult_t status, std::string_view call) {
  if (status == ncclSuccess) return;
  std::string words = ncclGetErrorString(status);
  // NCCL keeps its last warning only, which is often that of a thread that merely heard of it.
  std::vector<std::string> warnings = NcclLog::instance().warnings();
  if (const char* last = ncclGetLastError(nullptr);
      warnings.empty() && last != nullptr && *last != '\0')
    warnings.emplace_back(last);
  for (const char* before = ": "; const std::string& warning : warnings)
    words += std::exchange(before, "; ") + warning;
  throw DeviceError("nccl", status, nccl_name(status), words, function_name(call));
}

}  // namespace shakedown
