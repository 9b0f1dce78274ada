#include "worker/replica/cuda/cuda_device.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "worker/replica/cuda/cudnn_ops.h"
#include "worker/replica/cuda/device_parts.h"
#include "worker/replica/cuda/driver.h"
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/host/nccl_log.h"
#include "worker/replica/host/numa.h"

namespace shakedown {
namespace {

// As NVML writes it. The driver promises a slice's own UUID, which the runtime does not.
std::string uuid_of(int index, bool is_slice) {
  CUdevice device = 0;
  CUuuid uuid{};
  check_driver(DRIVER(cuDeviceGet)(&device, index), "cuDeviceGet");
  check_driver(DRIVER(cuDeviceGetUuid)(&uuid, device), "cuDeviceGetUuid");
  std::string text = is_slice ? "MIG" : "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

std::string two_parts(std::size_t version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string three_parts(std::size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::map<std::string, std::string> library_versions() {
  int driver = 0;
  int runtime = 0;
  int nccl = 0;
  CHECKED(cudaDriverGetVersion(&driver));
  CHECKED(cudaRuntimeGetVersion(&runtime));
  CHECKED(ncclGetVersion(&nccl));
  return {{"cuda_driver", two_parts(driver)},
          {"cuda", two_parts(runtime)},
          {"cudnn", three_parts(cudnnGetVersion())},
          {"cublas", three_parts(cublasLtGetVersion())},
          {"nccl", three_parts(nccl)}};
}

std::map<std::string, std::string> library_files() {
  std::map<std::string, std::string> files;
  for (const auto& [name, symbol] : {std::pair{"cudnn", "cudnnGetVersion"},
                                     {"cublas", "cublasLtGetVersion"},
                                     {"nccl", "ncclGetVersion"}}) {
    if (Dl_info found{}; dladdr(dlsym(RTLD_DEFAULT, symbol), &found) != 0)
      files[name] = to_utf8(found.dli_fname);
  }
  return files;
}

// 0 for one that this driver does not know.
int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  if (cudaDeviceGetAttribute(&value, which, index) != cudaSuccess) cudaGetLastError();
  return value;
}

DeviceIdentity identify(int index) {
  cudaDeviceProp gpu{};
  CHECKED(cudaGetDeviceProperties(&gpu, index));
  // As in "NVIDIA A100-SXM4-80GB MIG 1g.10gb".
  const bool is_slice = std::string_view(gpu.name).find(" MIG ") != std::string_view::npos;
  const std::size_t newest = cudnnGetMaxDeviceVersion();
  return {
      .id = uuid_of(index, is_slice),
      .model = gpu.name,
      .pci = fmt::format("{:04x}:{:02x}:{:02x}.0", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID),
      .index = index,
      .libraries = library_versions(),
      .architecture = fmt::format("{}.{}", gpu.major, gpu.minor),
      .display_watchdog = attribute(cudaDevAttrKernelExecTimeout, index) != 0,
      .made_for = {{"cudnn_cuda", two_parts(cudnnGetCudartVersion())},
                   {"cudnn_architecture", fmt::format("{}.{}", newest / 100, newest % 100 / 10)}},
      .library_files = library_files(),
      .memory_bytes = gpu.totalGlobalMem,
      .limits =
          DeviceLimits{.multiprocessors = gpu.multiProcessorCount,
                       .sm_mhz = attribute(cudaDevAttrClockRate, index) / 1000,
                       .memory_mhz = attribute(cudaDevAttrMemoryClockRate, index) / 1000,
                       .memory_bus_bits = attribute(cudaDevAttrGlobalMemoryBusWidth, index),
                       .gpudirect_rdma = attribute(cudaDevAttrGPUDirectRDMASupported, index) != 0,
                       .is_slice = is_slice}};
}

class PinnedDownload : public Download {
 public:
  PinnedDownload(cudaStream_t stream, std::size_t words) : stream_(stream), count_(words) {
    void* memory = nullptr;
    CHECKED(cudaHostAlloc(&memory, 8 * words, cudaHostAllocDefault));
    memory_.reset(memory);
  }

  void start(const std::uint64_t* words) override {
    CHECKED(cudaMemcpyAsync(memory_.get(), words, 8 * count_, cudaMemcpyDeviceToHost, stream_));
    CHECKED(cudaEventRecord(done_.get(), stream_));
  }

  bool ready() override {
    const cudaError_t status = cudaEventQuery(done_.get());
    if (status != cudaErrorNotReady) check(status, "cudaEventQuery");
    return status == cudaSuccess;
  }

  std::span<const std::uint64_t> words() const override {
    return {static_cast<const std::uint64_t*>(memory_.get()), count_};
  }

 private:
  cudaStream_t stream_;
  std::size_t count_;
  Owned<void*, cudaFreeHost> memory_;
  Event done_ = make_event();
};

class CudaDevice : public Device {
 public:
  CudaDevice(DeviceIdentity identity, Markers& markers)
      : identity_(std::move(identity)),
        gpu_(*this),
        engine_(make_cuda_engine(gpu_)),
        drill_engine_(make_cuda_drill_engine(gpu_)) {
    CHECKED(cudaHostRegister(&markers, FlightRecorder::kBytes, cudaHostRegisterMapped));
    registration_.reset(&markers);
    void* mapped = nullptr;
    CHECKED(cudaHostGetDevicePointer(&mapped, &markers, 0));
    markers_ = static_cast<Markers*>(mapped);
  }

  DeviceIdentity identity() const override { return identity_; }
  Engine& engine() override { return *engine_; }
  DrillEngine& drill_engine() override { return *drill_engine_; }
  Multiprocessors& multiprocessors() override {
    if (!multiprocessors_) multiprocessors_ = make_multiprocessors(gpu_);
    return *multiprocessors_;
  }

  std::unique_ptr<Op> make_op(const OpSpec& spec) override {
    std::unique_ptr<Op> op = spec.graph.use_cudnn ? make_cudnn_op(gpu_, spec) : nullptr;
    return op ? std::move(op) : engine_->make_op(spec);
  }

  Memory allocate(std::int64_t bytes) override { return memory_.allocate(bytes); }
  Memory allocate_on_host(std::int64_t bytes) override {
    return GpuMemory::allocate_on_host(bytes);
  }
  SharedMemory allocate_shared(std::int64_t bytes) override {
    return memory_.allocate_shared(bytes);
  }
  Memory open_shared(const std::string& handle, std::int64_t /*bytes*/) override {
    return GpuMemory::open_shared(handle);
  }
  std::int64_t page_bytes() const override { return GpuMemory::page_bytes(); }
  Memory map(std::int64_t bytes, std::span<const Range> backed) override {
    return memory_.map(bytes, backed);
  }
  void exhaust_memory(std::int64_t leave) override { GpuMemory::exhaust(leave); }
  std::optional<MemoryUse> memory_use() const override { return memory_.use(); }

  void clear(void* memory, std::int64_t bytes) override {
    CHECKED(cudaMemsetAsync(memory, 0, bytes, gpu_.stream()));
  }

  void copy(void* to, const void* from, std::int64_t bytes) override {
    enqueue_copy(to, from, bytes);
    CHECKED(cudaStreamSynchronize(gpu_.stream()));
  }

  void enqueue_copy(void* to, const void* from, std::int64_t bytes) override {
    CHECKED(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpu_.stream()));
  }

  std::unique_ptr<Download> make_download(std::size_t words) override {
    return std::make_unique<PinnedDownload>(gpu_.stream(), words);
  }

  void probe(std::span<const ProbeTask> tasks, StageMarker reached) override {
    launch_probes(tasks, {&markers_->stage, reached.encode()}, gpu_.stream());
  }

  void read_clock(std::uint64_t* time, Delay delay) override {
    launch_clock(time, delay, gpu_.stream());
  }

  void read_wall_clock(std::uint64_t* time) override { read_clock(time, {}); }
  void rest(std::uint64_t* woke, std::uint64_t nanoseconds) override {
    launch_rest(woke, nanoseconds, gpu_.stream());
  }

  void beside(const std::function<void()>& enqueue) override { gpu_.beside(enqueue); }
  void await_beside() override { gpu_.await_beside(); }

  std::unique_ptr<Collective> connect(int rank, int size, Rendezvous& rendezvous) override {
    return connect_nccl(gpu_, rank, size, rendezvous, markers_);
  }

  std::optional<DeviceError> fault() override {
    const cudaError_t status = cudaStreamQuery(gpu_.stream());
    if (status == cudaSuccess || status == cudaErrorNotReady) return std::nullopt;
    return cuda_error(status, "cudaStreamQuery");
  }

 private:
  DeviceIdentity identity_;
  Owned<void*, cudaHostUnregister> registration_;
  Markers* markers_ = nullptr;  // At its address on the device.
  GpuMemory memory_;
  Gpu gpu_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DrillEngine> drill_engine_;
  std::unique_ptr<Multiprocessors> multiprocessors_;
};

}  // namespace

std::vector<DeviceIdentity> list_gpus() {
  int count = 0;
  CHECKED(cudaGetDeviceCount(&count));
  std::vector<DeviceIdentity> gpus(count);
  for (int index = 0; index < count; ++index) gpus[index] = identify(index);
  return gpus;
}

std::string describe_libraries() {
  int driver = 0;
  int runtime = 0;
  int nccl = 0;
  const auto or_none = [](bool known, const std::string& text) { return known ? text : "unknown"; };
  const bool has_driver = cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0;
  const bool has_runtime = cudaRuntimeGetVersion(&runtime) == cudaSuccess;
  const bool has_nccl = ncclGetVersion(&nccl) == ncclSuccess;
  std::map<std::string, std::string> files = library_files();
  return fmt::format("driver\t{}\nCUDA\t{}\ncuBLAS\t{} ({})\ncuDNN\t{} ({})\nNCCL\t{} ({})\n",
                     has_driver ? "for CUDA " + two_parts(driver) : "none",
                     or_none(has_runtime, two_parts(runtime)), three_parts(cublasLtGetVersion()),
                     files["cublas"], three_parts(cudnnGetVersion()), files["cudnn"],
                     or_none(has_nccl, three_parts(nccl)), files["nccl"]);
}

std::unique_ptr<Device> open_gpu(const DeviceRequest& request, Markers& markers) {
  // cuDNN's LSTM calls cuBLAS on several streams, and repeats its results only with this.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  NcclLog::instance();
  const std::vector<DeviceIdentity> gpus = list_gpus();
  const auto found = std::ranges::find(gpus, request.id, &DeviceIdentity::id);
  if (found == gpus.end()) throw cuda_error(cudaErrorNoDevice, "looking for " + request.id);
  // Before the context, which pins memory and starts threads.
  if (const std::optional<NumaNode> node = find_numa_node(found->pci))
    move_to(*node, request.replicas_on_host);
  CHECKED(cudaSetDevice(static_cast<int>(found - gpus.begin())));
  return std::make_unique<CudaDevice>(*found, markers);
}

}  // namespace shakedown
