// The driver's own calls. They are found through the runtime, so that the program starts without a
// driver and can say that it is missing.
#pragma once

#include <cuda.h>

#include "worker/replica/cuda/status.h"

namespace shakedown {

template <class Function>
Function* find_in_driver(const char* name, unsigned version = 12000) {
  void* found = nullptr;
  CHECKED(cudaGetDriverEntryPointByVersion(name, &found, version, cudaEnableDefault, nullptr));
  if (found == nullptr) throw cuda_error(cudaErrorInsufficientDriver, name);
  return reinterpret_cast<Function*>(found);
}
#define DRIVER(function, ...) \
  find_in_driver<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

// The runtime's errors have the driver's numbers.
inline void check_driver(CUresult status, const std::string& call) {
  check(static_cast<cudaError_t>(status), call);
}

}  // namespace shakedown
