// What the files that call NVML share. They compile with the nvml.h of CUDA 12.0, so all that is
// newer goes by its number or by a structure of their own.
// NVIDIA's nvml.h, with the notices at its top, applies to this file; see docs/development.md.
#pragma once

#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>

#include <array>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

#include "base/text.h"
#include "worker/agent/sensors/gpu_sensors.h"
#include "worker/agent/sensors/unread.h"

// Some calls are deprecated, but all drivers have them, and only recent ones their successors.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Calls a function of an NvmlLibrary, or for an NvmlDevice. The driver may lack any of them.
#define NVML(owner, function, ...) \
  (owner).call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

namespace shakedown {

// It is never unloaded: another thread may be stuck in it.
class NvmlLibrary {
 public:
  NvmlLibrary() : handle_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {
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

struct NvmlField {
  nvmlReturn_t status = NVML_SUCCESS;
  std::optional<std::uint64_t> value;
};

// One GPU, and what is new about it since the last reading.
class NvmlDevice {
 public:
  explicit NvmlDevice(const NvmlLibrary& library) : library_(library) {}

  template <class Function, class... Arguments>
  nvmlReturn_t call(const char* name, Arguments... arguments) const {
    return library_.call<Function>(name, handle, arguments...);
  }

  // For a function that fills in a structure whose first member is its version.
  template <class Structure>
  nvmlReturn_t fill(const char* name, unsigned version, Structure& structure) const {
    structure.version = sizeof(Structure) | version << 24;
    return call<nvmlReturn_t(nvmlDevice_t, void*)>(name, &structure);
  }

  template <class... Ids>
  std::array<NvmlField, sizeof...(Ids)> read_fields(unsigned scope, Ids... ids) const {
    std::array<nvmlFieldValue_t, sizeof...(Ids)> asked{};
    std::size_t at = 0;
    ((asked.at(at).fieldId = ids, asked.at(at++).scopeId = scope), ...);
    const nvmlReturn_t status =
        NVML(*this, nvmlDeviceGetFieldValues, static_cast<int>(asked.size()), asked.data());
    std::array<NvmlField, sizeof...(Ids)> fields{};
    for (at = 0; at < asked.size(); ++at) {
      const nvmlFieldValue_t& field = asked.at(at);
      const bool wide = field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG ||
                        field.valueType == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG ||
                        field.valueType == NVML_VALUE_TYPE_SIGNED_LONG_LONG;
      fields.at(at).status = status == NVML_SUCCESS ? field.nvmlReturn : status;
      if (fields.at(at).status == NVML_SUCCESS)
        fields.at(at).value = wide ? field.value.ullVal : field.value.uiVal;
    }
    return fields;
  }

  // Notes a GPU that is lost, and once what could not be read.
  bool succeeded(const char* what, nvmlReturn_t status) {
    if (status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED) {
      reading.set_lost(library_.words(status));
    } else if (status != NVML_SUCCESS && noted_.insert(what).second) {
      *reading.add_unread() = make_unread(what, library_.words(status));
    }
    return status == NVML_SUCCESS;
  }

  // The same for what only some GPUs have.
  bool has(const char* what, nvmlReturn_t status) {
    return status != NVML_ERROR_NOT_SUPPORTED && succeeded(what, status);
  }

  nvmlDevice_t handle{};
  pb::GpuReading reading;

 private:
  const NvmlLibrary& library_;
  std::set<std::string> noted_;
};

// As sysfs writes it.
inline std::string address_of(const nvmlPciInfo_t& pci) {
  return fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
}

// Sets the handle of `gpu` by NVML's number, and fills in `info`. Throws NvmlRefusal.
void describe_gpu(const NvmlLibrary& library, unsigned index, NvmlDevice& gpu,
                  pb::DeviceInfo& info);

// Some GPUs rest at their default application clocks, and give that setting as the reason.
void forget_default_clocks(const NvmlDevice& gpu, pb::GpuSample& sample);

void read_memory_health(NvmlDevice& gpu, pb::GpuCounters& counters);

// PCIe, NVLink and the fabric.
void read_link_health(NvmlDevice& gpu, pb::GpuCounters& counters);
void read_topology(NvmlDevice& gpu, const pb::GpuCounters& counters, pb::GpuTopology& topology);

}  // namespace shakedown
