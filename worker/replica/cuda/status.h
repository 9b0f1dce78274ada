// One check for each of NVIDIA's libraries, and one owner for all their handles.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <nccl.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "worker/replica/device/device.h"

// Throws DeviceError, with the name of the call, unless it succeeds.
#define CHECKED(call) ::shakedown::check((call), #call)

namespace shakedown {

DeviceError cuda_error(cudaError_t status, std::string_view call);

// What cuDNN has to say about its last error. Reading clears it.
std::string take_cudnn_words();

void check(cudaError_t status, std::string_view call);
void check(cudnnStatus_t status, std::string_view call);
void check(cublasStatus_t status, std::string_view call);
void check(ncclResult_t status, std::string_view call);

// After a fault a release can fail too. That adds nothing to the error already reported.
template <auto kRelease>
struct Release {
  template <class Handle>
  void operator()(Handle handle) const noexcept {
    kRelease(handle);
  }
};

template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

// For the calls that return a handle through their first argument.
template <class Owner, class Create, class... Arguments>
Owner create(std::string_view call, Create make, Arguments... arguments) {
  typename Owner::pointer handle{};
  check(make(&handle, arguments...), call);
  return Owner(handle);
}

#define CREATED(Owner, make, ...) ::shakedown::create<Owner>(#make, make __VA_OPT__(, ) __VA_ARGS__)

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Event make_event() {
  return CREATED(Event, cudaEventCreateWithFlags, cudaEventDisableTiming);
}

}  // namespace shakedown
