// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#include <dlfcn.h>
#include <nvml.h>

#include <array>
#include <optional>
#include <set>
#include <stdexcept>

#include "proto/utf8.h"
#include "worker/agent/gpu_sensors.h"
#include "worker/agent/unread.h"

// Two calls are deprecated, but all drivers have them, and only recent ones their successors.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Calls a function of `library_`, which may lack any of them.
#define NVML(function, ...) library_.call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

namespace shakedown {
namespace {

constexpr int kMostEventsAtOnce = 1000;

// It is never unloaded: another thread may be stuck in it.
class Library {
 public:
  Library() : handle_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <class Function, class... Arguments>
  nvmlReturn_t call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(handle_, name));
    return function == nullptr ? NVML_ERROR_FUNCTION_NOT_FOUND : function(arguments...);
  }

  std::string words(nvmlReturn_t status) const {
    auto* function =
        reinterpret_cast<decltype(&nvmlErrorString)>(dlsym(handle_, "nvmlErrorString"));
    return function == nullptr ? "NVML error " + std::to_string(status) : to_utf8(function(status));
  }

 private:
  void* handle_;
};

bool is_missing(nvmlReturn_t status) {
  return status == NVML_ERROR_FUNCTION_NOT_FOUND || status == NVML_ERROR_NOT_SUPPORTED;
}

class Gpu {
 public:
  Gpu(const Library& library, std::string uuid, nvmlEventSet_t events, nvmlReturn_t events_status)
      : library_(library), uuid_(std::move(uuid)) {
    found_ = succeeded(kAllOfNvml, NVML(nvmlDeviceGetHandleByUUID, uuid_.c_str(), &device_));
    if (found_ && succeeded("Xid events", events_status))
      succeeded("Xid events",
                NVML(nvmlDeviceRegisterEvents, device_, nvmlEventTypeXidCriticalError, events));
  }

  void notice(const nvmlEventData_t& event) {
    if (found_ && event.device == device_) reading_.add_xids(event.eventData);
  }
  void miss_events(nvmlReturn_t status) { note_unread("Xid events", status); }

  pb::GpuReading read(Depth depth) {
    reading_.set_device(uuid_);
    if (found_) read_sample(*reading_.mutable_sample());
    if (found_ && depth >= Depth::counters) {
      read_memory_errors(*reading_.mutable_counters());
      read_pcie(*reading_.mutable_counters());
      read_nvlinks(*reading_.mutable_counters());
    }
    if (found_ && depth >= Depth::identity) read_identity(*reading_.mutable_identity());
    return std::exchange(reading_, {});
  }

 private:
  void read_sample(pb::GpuSample& sample) {
    unsigned value = 0;
    if (succeeded("Temperature",
                  NVML(nvmlDeviceGetTemperature, device_, NVML_TEMPERATURE_GPU, &value)))
      sample.set_celsius(value);
    if (succeeded("Power", NVML(nvmlDeviceGetPowerUsage, device_, &value)))
      sample.set_watts(value / 1e3);
    if (succeeded("Clocks", NVML(nvmlDeviceGetClockInfo, device_, NVML_CLOCK_SM, &value)))
      sample.set_sm_mhz(value);
    if (succeeded("Clocks", NVML(nvmlDeviceGetClockInfo, device_, NVML_CLOCK_MEM, &value)))
      sample.set_memory_mhz(value);
    std::uint64_t field = 0;
    if (succeeded("Memory temperature", read_field(NVML_FI_DEV_MEMORY_TEMP, 0, field)))
      sample.set_memory_celsius(field);
    unsigned long long reasons = 0;
    if (succeeded("Throttling", NVML(nvmlDeviceGetCurrentClocksThrottleReasons, device_, &reasons)))
      sample.set_throttle_reasons(reasons);
  }

  void read_memory_errors(pb::GpuCounters& counters) {
    unsigned long long count = 0;
    const auto ecc = [&](nvmlMemoryErrorType_t type) {
      return succeeded("ECC counters",
                       NVML(nvmlDeviceGetTotalEccErrors, device_, type, NVML_VOLATILE_ECC, &count));
    };
    if (ecc(NVML_MEMORY_ERROR_TYPE_CORRECTED)) counters.set_ecc_corrected(count);
    if (ecc(NVML_MEMORY_ERROR_TYPE_UNCORRECTED)) counters.set_ecc_uncorrected(count);

    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    nvmlEnableState_t retiring{};
    const nvmlReturn_t status =
        NVML(nvmlDeviceGetRemappedRows, device_, &corrected, &uncorrected, &pending, &failed);
    if (is_missing(status) &&
        NVML(nvmlDeviceGetRetiredPagesPendingStatus, device_, &retiring) == NVML_SUCCESS) {
      counters.set_remap_pending(retiring == NVML_FEATURE_ENABLED);
    } else if (succeeded("Row remaps", status)) {
      counters.set_remapped_rows(corrected + uncorrected);
      counters.set_remap_pending(pending != 0);
      counters.set_remap_failed(failed != 0);
    }
  }

  void read_pcie(pb::GpuCounters& counters) {
    unsigned value = 0;
    if (succeeded("PCIe width", NVML(nvmlDeviceGetCurrPcieLinkWidth, device_, &value)))
      counters.set_pcie_width(value);
    if (succeeded("PCIe width", NVML(nvmlDeviceGetMaxPcieLinkWidth, device_, &value)))
      counters.set_pcie_max_width(value);
    if (succeeded("PCIe replays", NVML(nvmlDeviceGetPcieReplayCounter, device_, &value)))
      counters.set_pcie_replays(value);
  }

  void read_nvlinks(pb::GpuCounters& counters) {
    nvmlReturn_t refusal = NVML_SUCCESS;
    for (unsigned index = 0; index < NVML_NVLINK_MAX_LINKS; ++index) {
      nvmlEnableState_t state{};
      if (const nvmlReturn_t status = NVML(nvmlDeviceGetNvLinkState, device_, index, &state);
          status != NVML_SUCCESS) {
        if (refusal == NVML_SUCCESS) refusal = status;
        continue;
      }
      pb::GpuCounters::NvLink& link = *counters.add_nvlinks();
      link.set_link(index);
      link.set_up(state == NVML_FEATURE_ENABLED);
      if (link.up()) read_nvlink_errors(link);
    }
    // Most GPUs have fewer links than there are numbers.
    if (counters.nvlinks().empty()) succeeded("NVLink state and errors", refusal);
  }

  // Each generation of NVLink has its counters in another place.
  void read_nvlink_errors(pb::GpuCounters::NvLink& link) {
    const auto read = [&](unsigned field, nvmlNvLinkErrorCounter_t older,
                          unsigned newer) -> std::optional<std::uint64_t> {
      std::uint64_t value = 0;
      unsigned long long old_value = 0;
      if (read_field(field, link.link(), value) == NVML_SUCCESS) return value;
      if (NVML(nvmlDeviceGetNvLinkErrorCounter, device_, link.link(), older, &old_value) ==
          NVML_SUCCESS)
        return old_value;
      if (succeeded("NVLink errors", read_field(newer, link.link(), value))) return value;
      return std::nullopt;
    };
    // By number, since the headers of CUDA 12 do not name the fields of NVLink 5.
    constexpr unsigned kReceiveErrors = 208;
    constexpr unsigned kRecoveryEvents = 215;
    constexpr unsigned kEffectiveErrors = 219;
    const auto crc =
        read(NVML_FI_DEV_NVLINK_ERROR_DL_CRC, NVML_NVLINK_ERROR_DL_CRC_FLIT, kReceiveErrors);
    const auto replays =
        read(NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, NVML_NVLINK_ERROR_DL_REPLAY, kEffectiveErrors);
    const auto recoveries =
        read(NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, NVML_NVLINK_ERROR_DL_RECOVERY, kRecoveryEvents);
    if (crc && replays) link.set_corrected_errors(*crc + *replays);
    if (recoveries) link.set_recoveries(*recoveries);
  }

  void read_identity(pb::GpuReading::Identity& identity) {
    std::array<char, 256> text{};
    constexpr unsigned kRoom = text.size() - 1;
    if (succeeded("Serial number", NVML(nvmlDeviceGetSerial, device_, text.data(), kRoom)))
      identity.set_serial(to_utf8(text.data()));
    if (succeeded("VBIOS version", NVML(nvmlDeviceGetVbiosVersion, device_, text.data(), kRoom)))
      identity.set_vbios(to_utf8(text.data()));
    if (succeeded("Driver version", NVML(nvmlSystemGetDriverVersion, text.data(), kRoom)))
      identity.set_driver(to_utf8(text.data()));
    unsigned value = 0;
    if (succeeded("Slowdown temperature", NVML(nvmlDeviceGetTemperatureThreshold, device_,
                                               NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, &value)))
      identity.set_slowdown_celsius(value);
    if (succeeded("Power limit", NVML(nvmlDeviceGetEnforcedPowerLimit, device_, &value)))
      identity.set_limit_watts(value / 1e3);
    std::vector<nvmlProcessInfo_t> processes(1024);
    value = processes.size();
    if (succeeded("Other processes", NVML(nvmlDeviceGetComputeRunningProcesses_v3, device_, &value,
                                          processes.data()))) {
      for (unsigned i = 0; i < value; ++i) identity.add_processes(processes.at(i).pid);
    }
  }

  nvmlReturn_t read_field(unsigned id, unsigned scope, std::uint64_t& value) const {
    nvmlFieldValue_t field{};
    field.fieldId = id;
    field.scopeId = scope;
    const nvmlReturn_t status = NVML(nvmlDeviceGetFieldValues, device_, 1, &field);
    const bool narrow = field.valueType == NVML_VALUE_TYPE_UNSIGNED_INT ||
                        field.valueType == NVML_VALUE_TYPE_SIGNED_INT;
    value = narrow ? field.value.uiVal : field.value.ullVal;
    return status == NVML_SUCCESS ? field.nvmlReturn : status;
  }

  bool succeeded(const char* what, nvmlReturn_t status) {
    if (status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED) {
      reading_.set_lost(library_.words(status));
    } else if (status != NVML_SUCCESS) {
      note_unread(what, status);
    }
    return status == NVML_SUCCESS;
  }

  void note_unread(const char* what, nvmlReturn_t status) {
    if (noted_.insert(what).second)
      *reading_.add_unread() = make_unread(what, library_.words(status));
  }

  const Library& library_;
  std::string uuid_;
  nvmlDevice_t device_{};
  bool found_ = false;
  pb::GpuReading reading_;  // What is new since the last.
  std::set<std::string> noted_;
};

class Nvml : public GpuSensors {
 public:
  explicit Nvml(const std::vector<std::string>& uuids) {
    if (const nvmlReturn_t status = NVML(nvmlInit_v2); status != NVML_SUCCESS)
      throw std::runtime_error("NVML does not start: " + library_.words(status));
    events_status_ = NVML(nvmlEventSetCreate, &events_);
    for (const std::string& uuid : uuids)
      gpus_.emplace_back(library_, uuid, events_, events_status_);
  }

  void read(Depth depth, pb::Readings& readings) override {
    nvmlEventData_t event{};
    for (int count = 0; count < kMostEventsAtOnce && events_status_ == NVML_SUCCESS; ++count) {
      const nvmlReturn_t status = NVML(nvmlEventSetWait_v2, events_, &event, 0U);
      if (status == NVML_ERROR_TIMEOUT || status == NVML_ERROR_GPU_IS_LOST) break;
      for (Gpu& gpu : gpus_) status == NVML_SUCCESS ? gpu.notice(event) : gpu.miss_events(status);
      if (status != NVML_SUCCESS) break;
    }
    for (Gpu& gpu : gpus_) *readings.add_gpus() = gpu.read(depth);
  }

 private:
  Library library_;
  nvmlEventSet_t events_{};
  nvmlReturn_t events_status_ = NVML_SUCCESS;
  std::vector<Gpu> gpus_;
};

}  // namespace

std::unique_ptr<GpuSensors> open_nvml(const std::vector<std::string>& uuids) {
  return std::make_unique<Nvml>(uuids);
}

}  // namespace shakedown
