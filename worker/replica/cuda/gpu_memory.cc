#include <exception>
#include <vector>

#include "base/text.h"
#include "worker/replica/cuda/device_parts.h"
#include "worker/replica/cuda/driver.h"

namespace shakedown {
namespace {

CUmemAllocationProp on_this_gpu() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CHECKED(cudaGetDevice(&properties.location.id));
  return properties;
}

// A failure ends the process. Until then its memory stays, as evidence, and because freeing waits
// for a device that may never finish.
bool is_failing() { return std::uncaught_exceptions() > 0; }

void take_all() {
  void* taken = nullptr;
  for (std::size_t bytes = std::size_t{1} << 36; bytes >= 256;) {
    if (cudaMalloc(&taken, bytes) != cudaSuccess) bytes /= 2;
  }
}

}  // namespace

Memory GpuMemory::allocate(std::int64_t bytes) {
  void* memory = nullptr;
  if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaSuccess)
    throw cuda_error(status, "cudaMalloc of " + format_bytes(bytes));
  own_ += bytes;
  return {static_cast<std::byte*>(memory), [this, bytes](std::byte* owned) {
            if (is_failing()) return;
            cudaFree(owned);
            own_ -= bytes;
          }};
}

Memory GpuMemory::allocate_on_host(std::int64_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped),
        "cudaHostAlloc of " + format_bytes(bytes));
  return {static_cast<std::byte*>(memory), [](std::byte* owned) {
            if (!is_failing()) cudaFreeHost(owned);
          }};
}

SharedMemory GpuMemory::allocate_shared(std::int64_t bytes) {
  SharedMemory shared{allocate(bytes)};
  if (cudaIpcMemHandle_t handle{}; cudaIpcGetMemHandle(&handle, shared.memory.get()) == cudaSuccess)
    shared.handle.assign(handle.reserved, sizeof handle.reserved);
  cudaGetLastError();
  return shared;
}

Memory GpuMemory::open_shared(const std::string& handle) {
  cudaIpcMemHandle_t opened{};
  handle.copy(opened.reserved, sizeof opened.reserved);
  void* memory = nullptr;
  if (cudaIpcOpenMemHandle(&memory, opened, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return {static_cast<std::byte*>(memory), [](std::byte* owned) {
            if (!is_failing()) cudaIpcCloseMemHandle(owned);
          }};
}

std::int64_t GpuMemory::page_bytes() {
  const CUmemAllocationProp properties = on_this_gpu();
  std::size_t bytes = 0;
  check_driver(
      DRIVER(cuMemGetAllocationGranularity)(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "cuMemGetAllocationGranularity");
  return static_cast<std::int64_t>(bytes);
}

Memory GpuMemory::map(std::int64_t bytes, std::span<const Range> backed) {
  const CUmemAllocationProp properties = on_this_gpu();
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  check_driver(DRIVER(cuMemAddressReserve)(&base, bytes, 0, 0, 0),
               "cuMemAddressReserve of " + format_bytes(bytes));
  for (const Range& range : backed) {
    CUmemGenericAllocationHandle pages = 0;
    check_driver(DRIVER(cuMemCreate)(&pages, range.bytes, &properties, 0),
                 "cuMemCreate of " + format_bytes(range.bytes));
    own_ += range.bytes;
    check_driver(DRIVER(cuMemMap)(base + range.offset, range.bytes, 0, pages, 0), "cuMemMap");
    check_driver(DRIVER(cuMemRelease)(pages), "cuMemRelease");  // The mapping keeps them.
    check_driver(DRIVER(cuMemSetAccess)(base + range.offset, range.bytes, &access, 1),
                 "cuMemSetAccess");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return {reinterpret_cast<std::byte*>(base),
          [this, base, bytes, ranges = std::vector(backed.begin(), backed.end()),
           unmap = DRIVER(cuMemUnmap), release = DRIVER(cuMemAddressFree)](std::byte* /*same*/) {
            if (is_failing()) return;
            cudaDeviceSynchronize();
            for (const Range& range : ranges) {
              unmap(base + range.offset, range.bytes);
              own_ -= range.bytes;
            }
            release(base, bytes);
          }};
}

void GpuMemory::exhaust(std::int64_t leave) {
  void* spared = nullptr;
  if (cudaMalloc(&spared, leave) == cudaSuccess) take_all();
  cudaFree(spared);
  cudaGetLastError();  // Or a library would take the last refusal for its own.
}

std::optional<MemoryUse> GpuMemory::use() const {
  std::size_t free = 0;
  std::size_t total = 0;
  if (cudaMemGetInfo(&free, &total) != cudaSuccess) return std::nullopt;
  return MemoryUse{static_cast<std::int64_t>(total), static_cast<std::int64_t>(free), own_};
}

}  // namespace shakedown
