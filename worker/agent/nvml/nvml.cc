// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#include <algorithm>
#include <utility>

#include "worker/agent/nvml/nvml_device.h"
#include "worker/agent/sensors/gpu_sensors.h"

namespace shakedown {
namespace {

constexpr int kMostEventsAtOnce = 1000;
constexpr unsigned kWholeGpu = 0xffffffff;
// From this Xid on, the driver's recovery action tells how bad an event is.
constexpr unsigned kFirstXidWithAnAction = 144;

class Gpu {
 public:
  Gpu(const NvmlLibrary& library, std::string uuid, nvmlEventSet_t events,
      nvmlReturn_t events_status)
      : library_(library), uuid_(std::move(uuid)), gpu_(library) {
    nvmlReturn_t status = NVML(library_, nvmlDeviceGetHandleByUUID, uuid_.c_str(), &own_);
    gpu_.handle = own_;
    if (status == NVML_SUCCESS && uuid_.starts_with("MIG-")) {
      NVML(library_, nvmlDeviceGetGpuInstanceId, own_, &instance_);
      status = NVML(library_, nvmlDeviceGetDeviceHandleFromMigDeviceHandle, own_, &gpu_.handle);
    }
    found_ = gpu_.succeeded(kAllOfNvml, status);
    if (!found_ && gpu_.reading.lost().empty())
      failure_ = fmt::format("NVML does not find {}: {}", uuid_, library_.words(status));
    if (found_ && gpu_.succeeded("Xid events", events_status))
      gpu_.succeeded("Xid events",
                     NVML(gpu_, nvmlDeviceRegisterEvents, nvmlEventTypeXidCriticalError, events));
  }

  Gpu(const NvmlLibrary& library, std::string uuid, nvmlDevice_t handle)
      : library_(library), uuid_(std::move(uuid)), gpu_(library), own_(handle), found_(true) {
    gpu_.handle = handle;
  }

  const std::string& failure() const { return failure_; }

  void notice(const nvmlEventData_t& event) {
    const bool of_another_slice = instance_ != kWholeGpu && event.gpuInstanceId != kWholeGpu &&
                                  event.gpuInstanceId != instance_;
    if (found_ && event.device == gpu_.handle && !of_another_slice)
      gpu_.reading.add_xids(event.eventData);
  }
  void miss_events(nvmlReturn_t status) { gpu_.succeeded("Xid events", status); }

  pb::GpuReading read(Depth depth) {
    pb::GpuReading& reading = gpu_.reading;
    reading.set_device(uuid_);
    if (std::ranges::any_of(reading.xids(),
                            [](unsigned xid) { return xid >= kFirstXidWithAnAction; }))
      depth = std::max(depth, Depth::counters);
    if (found_) read_sample(*reading.mutable_sample());
    if (found_ && depth >= Depth::counters) read_counters(*reading.mutable_counters());
    if (found_ && depth >= Depth::identity) {
      read_identity(*reading.mutable_identity());
      read_inforom(*reading.mutable_counters());
      read_topology(gpu_, reading.counters(), *reading.mutable_identity()->mutable_topology());
    }
    return std::exchange(reading, {});
  }

 private:
  void read_sample(pb::GpuSample& sample) {
    unsigned value = 0;
    if (gpu_.succeeded("Temperature",
                       NVML(gpu_, nvmlDeviceGetTemperature, NVML_TEMPERATURE_GPU, &value)))
      sample.set_celsius(value);
    if (gpu_.succeeded("Power", NVML(gpu_, nvmlDeviceGetPowerUsage, &value)))
      sample.set_watts(value / 1e3);
    if (gpu_.succeeded("Clocks", NVML(gpu_, nvmlDeviceGetClockInfo, NVML_CLOCK_SM, &value)))
      sample.set_sm_mhz(value);
    if (gpu_.succeeded("Clocks", NVML(gpu_, nvmlDeviceGetClockInfo, NVML_CLOCK_MEM, &value)))
      sample.set_memory_mhz(value);
    const auto [memory] = gpu_.read_fields(0, NVML_FI_DEV_MEMORY_TEMP);
    if (gpu_.succeeded("Memory temperature", memory.status))
      sample.set_memory_celsius(memory.value.value_or(0));
    unsigned long long reasons = 0;
    if (gpu_.succeeded("Throttling",
                       NVML(gpu_, nvmlDeviceGetCurrentClocksThrottleReasons, &reasons)))
      sample.set_throttle_reasons(reasons);
    if (gpu_.succeeded("PCIe generation", NVML(gpu_, nvmlDeviceGetCurrPcieLinkGeneration, &value)))
      sample.set_pcie_generation(value);
    if (gpu_.succeeded("PCIe width", NVML(gpu_, nvmlDeviceGetCurrPcieLinkWidth, &value)))
      sample.set_pcie_width(value);
    // After the link, so that a GPU which falls asleep meanwhile does not seem to have a slow one.
    nvmlPstates_t state{};
    if (NVML(gpu_, nvmlDeviceGetPerformanceState, &state) == NVML_SUCCESS &&
        state != NVML_PSTATE_UNKNOWN)
      sample.set_performance_state(state);
  }

  void read_counters(pb::GpuCounters& counters) {
    constexpr unsigned kRecoveryAction = 230;
    read_memory_health(gpu_, counters);
    read_link_health(gpu_, counters);
    const auto [action] = gpu_.read_fields(0, kRecoveryAction);
    if (gpu_.succeeded("The driver's recovery action", action.status))
      counters.set_recovery_action(action.value.value_or(0));
  }

  void read_inforom(pb::GpuCounters& counters) {
    const nvmlReturn_t status = NVML(gpu_, nvmlDeviceValidateInforom);
    if (status == NVML_ERROR_CORRUPTED_INFOROM || gpu_.has("InfoROM", status))
      counters.set_inforom_corrupt(status != NVML_SUCCESS);
  }

  void read_identity(pb::GpuReading::Identity& identity) {
    std::array<char, 256> text{};
    constexpr unsigned kRoom = text.size() - 1;
    if (gpu_.succeeded("Serial number", NVML(gpu_, nvmlDeviceGetSerial, text.data(), kRoom)))
      identity.set_serial(to_utf8(text.data()));
    if (gpu_.succeeded("VBIOS version", NVML(gpu_, nvmlDeviceGetVbiosVersion, text.data(), kRoom)))
      identity.set_vbios(to_utf8(text.data()));
    if (gpu_.succeeded("Driver version",
                       NVML(library_, nvmlSystemGetDriverVersion, text.data(), kRoom)))
      identity.set_driver(to_utf8(text.data()));
    unsigned value = 0;
    if (gpu_.succeeded("Slowdown temperature", NVML(gpu_, nvmlDeviceGetTemperatureThreshold,
                                                    NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, &value)))
      identity.set_slowdown_celsius(value);
    if (gpu_.succeeded("Power limit", NVML(gpu_, nvmlDeviceGetEnforcedPowerLimit, &value)))
      identity.set_limit_watts(value / 1e3);
    if (gpu_.succeeded("Power limit", NVML(gpu_, nvmlDeviceGetPowerManagementDefaultLimit, &value)))
      identity.set_default_limit_watts(value / 1e3);
    nvmlGpuVirtualizationMode_t mode{};
    identity.set_is_virtual(NVML(gpu_, nvmlDeviceGetVirtualizationMode, &mode) == NVML_SUCCESS &&
                            mode == NVML_GPU_VIRTUALIZATION_MODE_VGPU);
    std::vector<nvmlProcessInfo_t> processes(1024);
    value = processes.size();
    if (gpu_.succeeded("Other processes", NVML(library_, nvmlDeviceGetComputeRunningProcesses_v3,
                                               own_, &value, processes.data()))) {
      for (unsigned i = 0; i < value; ++i) identity.add_processes(processes.at(i).pid);
    }
  }

  const NvmlLibrary& library_;
  std::string uuid_;
  NvmlDevice gpu_;
  nvmlDevice_t own_{};  // The slice, or else the GPU.
  unsigned instance_ = kWholeGpu;
  bool found_ = false;
  std::string failure_;
};

void start_nvml(const NvmlLibrary& library) {
  if (const nvmlReturn_t status = NVML(library, nvmlInit_v2); status != NVML_SUCCESS)
    throw std::runtime_error("NVML does not start: " + library.words(status));
}

class Nvml : public GpuSensors {
 public:
  explicit Nvml(const std::vector<std::string>& uuids) {
    start_nvml(library_);
    events_status_ = NVML(library_, nvmlEventSetCreate, &events_);
    for (const std::string& uuid : uuids)
      gpus_.emplace_back(library_, uuid, events_, events_status_);
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  // Open device files would block a reset of the GPU, and an upgrade of the driver.
  ~Nvml() override {
    if (events_status_ == NVML_SUCCESS) NVML(library_, nvmlEventSetFree, events_);
    NVML(library_, nvmlShutdown);
  }

  void read(Depth depth, pb::Readings& readings) override {
    nvmlEventData_t event{};
    for (int count = 0; count < kMostEventsAtOnce && events_status_ == NVML_SUCCESS; ++count) {
      const nvmlReturn_t status = NVML(library_, nvmlEventSetWait_v2, events_, &event, 0U);
      if (status == NVML_ERROR_TIMEOUT || status == NVML_ERROR_GPU_IS_LOST) break;
      for (Gpu& gpu : gpus_) status == NVML_SUCCESS ? gpu.notice(event) : gpu.miss_events(status);
      if (status != NVML_SUCCESS) break;
    }
    for (Gpu& gpu : gpus_) {
      *readings.add_gpus() = gpu.read(depth);
      if (!gpu.failure().empty()) readings.set_nvml_failure(gpu.failure());
    }
    unsigned count = 0;
    if (depth == Depth::identity && NVML(library_, nvmlDeviceGetCount_v2, &count) == NVML_SUCCESS)
      readings.mutable_topology()->set_nvml_gpus(count);
  }

 private:
  NvmlLibrary library_;
  nvmlEventSet_t events_{};
  nvmlReturn_t events_status_ = NVML_SUCCESS;
  std::vector<Gpu> gpus_;
};

class NumberedGpu : public GpuSensors {
 public:
  NumberedGpu(unsigned index, pb::DeviceInfo& info) : device_(library_) {
    describe_gpu(library_, index, device_, info);
    gpu_.emplace(library_, info.device(), device_.handle);
  }

  void read(Depth depth, pb::Readings& readings) override {
    pb::GpuReading& reading = *readings.add_gpus() = gpu_->read(depth);
    forget_default_clocks(device_, *reading.mutable_sample());
  }

 private:
  NvmlLibrary library_;
  NvmlDevice device_;
  std::optional<Gpu> gpu_;
};

}  // namespace

std::unique_ptr<GpuSensors> open_nvml(const std::vector<std::string>& uuids) {
  return std::make_unique<Nvml>(uuids);
}

std::optional<unsigned> count_nvml_gpus() {
  const NvmlLibrary library;
  start_nvml(library);
  unsigned count = 0;
  if (const nvmlReturn_t status = NVML(library, nvmlDeviceGetCount_v2, &count);
      status != NVML_SUCCESS)
    throw std::runtime_error("NVML does not count its GPUs: " + library.words(status));
  return count;
}

std::unique_ptr<GpuSensors> open_nvml_gpu(unsigned index, pb::DeviceInfo& info) {
  return std::make_unique<NumberedGpu>(index, info);
}

}  // namespace shakedown
