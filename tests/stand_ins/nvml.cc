// Takes the place of the driver's NVML. Every call answers from the file that STAND_IN_NVML names,
// whose lines are "UUID KEY VALUE"; to change it, rename another over it. A value of -N is NVML's
// error N, "hang" never returns, and "crash" ends the process. The key "all" stands for every
// other, and "field7" for "field7.N" on every link N. The GPUs are numbered in the order of their
// UUIDs. A name has "_" for each space. The calls that are not here are those that an old driver
// lacks. NVIDIA's nvml.h, with the notices at its top, applies to this file.
#include <nvml.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <string>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming): NVML's name.
  std::string uuid;
  bool registered = false;
  int xid_sent = 0;
};

namespace {

using Values = std::map<std::string, std::string>;

struct State {
  std::mutex mutex;
  std::ifstream file;  // Stays open, so that the next one cannot get its inode.
  std::array<long, 4> stamp{};
  std::map<std::string, Values> values;
  std::map<std::string, nvmlDevice_st> devices;
};

// It outlives the threads that hang in here.
State& state() {
  static auto* const one = new State;
  return *one;
}

const std::map<std::string, Values>& current_values() {
  State& own = state();
  const char* named = std::getenv("STAND_IN_NVML");
  const char* path = named == nullptr ? "" : named;
  struct stat status {};
  stat(path, &status);
  const std::array<long, 4> stamp = {static_cast<long>(status.st_ino), status.st_size,
                                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  if (stamp == own.stamp) return own.values;
  own.stamp = stamp;
  own.values.clear();
  own.file = std::ifstream(path);
  for (std::string owner, name, text; own.file >> owner >> name >> text;)
    own.values[owner][name] = text;
  return own.values;
}

nvmlReturn_t look_up(const std::string& uuid, const std::string& key, std::string& value) {
  std::unique_lock lock(state().mutex);
  const auto& all = current_values();
  const auto owner = all.find(uuid);
  if (owner == all.end()) return NVML_ERROR_NOT_FOUND;
  value = "-3";
  for (const std::string& name : {key.substr(0, key.find('.')), key, std::string("all")}) {
    if (owner->second.contains(name)) value = owner->second.at(name);
  }
  lock.unlock();
  while (value == "hang") pause();
  if (value == "crash") raise(SIGKILL);
  return value.starts_with('-') ? static_cast<nvmlReturn_t>(-std::stoi(value)) : NVML_SUCCESS;
}

nvmlReturn_t address(nvmlDevice_t device, const std::string& key, nvmlPciInfo_t* pci) {
  std::string value;
  const nvmlReturn_t status = look_up(device->uuid, key, value);
  if (status != NVML_SUCCESS) return status;
  pci->domain = std::stoul(value, nullptr, 16);
  pci->bus = std::stoul(value.substr(value.find(':') + 1), nullptr, 16);
  pci->device = std::stoul(value.substr(value.rfind(':') + 1), nullptr, 16);
  return status;
}

// The structures that the nvml.h of CUDA 12.0 lacks.
struct FabricInfo {
  unsigned version;
  std::array<unsigned char, 16> cluster;
  unsigned status;
  unsigned clique;
  unsigned char state;
  unsigned health_mask;
};

struct SramStatus {
  unsigned version;
  std::array<unsigned long long, 11> counts;
  unsigned threshold_exceeded;
};

template <class Number>
nvmlReturn_t number(nvmlDevice_t device, const std::string& key, Number* result) {
  std::string value;
  const nvmlReturn_t status = look_up(device->uuid, key, value);
  if (status == NVML_SUCCESS) *result = static_cast<Number>(std::stoull(value));
  return status;
}

nvmlReturn_t text(const std::string& uuid, const std::string& key, char* result, unsigned room) {
  std::string value;
  const nvmlReturn_t status = look_up(uuid, key, value);
  std::snprintf(result, room, "%s", value.c_str());
  return status;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

nvmlReturn_t nvmlInit_v2() {
  std::string value;
  return look_up("system", "init", value);
}

// It appends a line to the file that the key "shutdown" names.
nvmlReturn_t nvmlShutdown() {
  std::string file;
  if (look_up("system", "shutdown", file) == NVML_SUCCESS)
    std::ofstream(file, std::ios::app) << "shut down\n";
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t status) {
  return status == NVML_ERROR_NOT_SUPPORTED   ? "Not Supported"
         : status == NVML_ERROR_NO_PERMISSION ? "Insufficient Permissions"
         : status == NVML_ERROR_GPU_IS_LOST   ? "GPU is lost"
                                              : "Another error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned room) {
  return text("system", "driver", version, room);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  std::string value;
  if (look_up(uuid, "", value) == NVML_ERROR_NOT_FOUND) return NVML_ERROR_NOT_FOUND;
  const std::lock_guard lock(state().mutex);
  *device = &state().devices.try_emplace(uuid, nvmlDevice_st{uuid}).first->second;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  std::string uuid;
  {
    const std::lock_guard lock(state().mutex);
    for (const auto& [owner, values] : current_values()) {
      if (owner != "system" && !values.contains("parent") && index-- == 0) uuid = owner;
    }
  }
  std::string value;
  const nvmlReturn_t status = look_up(uuid, "handle", value);
  if (status != NVML_SUCCESS && status != NVML_ERROR_NOT_SUPPORTED) return status;
  return nvmlDeviceGetHandleByUUID(uuid.c_str(), device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned room) {
  std::snprintf(uuid, room, "%s", device->uuid.c_str());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned room) {
  const nvmlReturn_t status = text(device->uuid, "name", name, room);
  std::replace(name, name + room, '_', ' ');
  return status;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* now, unsigned* /*pending*/) {
  return number(device, "mig", now);
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* value) {
  return number(device, type == NVML_CLOCK_MEM ? "max_memory_mhz" : "max_mhz", value);
}
nvmlReturn_t nvmlDeviceGetDefaultApplicationsClock(nvmlDevice_t device, nvmlClockType_t type,
                                                   unsigned* value) {
  return number(device, type == NVML_CLOCK_MEM ? "max_memory_mhz" : "default_mhz", value);
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t slice, nvmlDevice_t* gpu) {
  std::string uuid;
  const nvmlReturn_t status = look_up(slice->uuid, "parent", uuid);
  return status == NVML_SUCCESS ? nvmlDeviceGetHandleByUUID(uuid.c_str(), gpu) : status;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  nvmlDevice_st system{"system"};
  return number(&system, "gpus", count);
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char* serial, unsigned room) {
  return text(device->uuid, "serial", serial, room);
}
nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char* version, unsigned room) {
  return text(device->uuid, "vbios", version, room);
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t,
                                      unsigned* value) {
  return number(device, "celsius", value);
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t,
                                               unsigned* value) {
  return number(device, "slowdown_celsius", value);
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* value) {
  return number(device, "milliwatts", value);
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* value) {
  return number(device, type == NVML_CLOCK_MEM ? "memory_mhz" : "mhz", value);
}
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long* value) {
  return number(device, "throttle", value);
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* value) {
  return number(device, "width", value);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* value) {
  return number(device, "max_width", value);
}
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned* value) {
  return number(device, "replays", value);
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* value) {
  return number(device, "generation", value);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* value) {
  return number(device, "max_generation", value);
}
nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t* value) {
  return number(device, "performance_state", value);
}
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* value) {
  return number(device, "limit_milliwatts", value);
}
nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned* value) {
  return number(device, "default_milliwatts", value);
}
nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device,
                                             nvmlGpuVirtualizationMode_t* value) {
  return number(device, "virtualization", value);
}
nvmlReturn_t nvmlDeviceGetDefaultEccMode(nvmlDevice_t device, nvmlEnableState_t* value) {
  return number(device, "default_ecc", value);
}
nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t* value) {
  return number(device, "retirement_pending", value);
}
nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t* now, nvmlEnableState_t*) {
  return number(device, "ecc", now);
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return address(device, "pci", pci);
}
nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) {
  std::string value;
  return look_up(device->uuid, "inforom", value);
}

// The header may declare these with other types, so they have other names in here.
nvmlReturn_t sram_status(nvmlDevice_t device,
                         SramStatus* sram) asm("nvmlDeviceGetSramEccErrorStatus");
nvmlReturn_t unrepairable(nvmlDevice_t device,
                          unsigned* words) asm("nvmlDeviceGetUnrepairableMemoryFlag");
nvmlReturn_t fabric_info(nvmlDevice_t device, FabricInfo* info) asm("nvmlDeviceGetGpuFabricInfoV");

nvmlReturn_t sram_status(nvmlDevice_t device, SramStatus* sram) {
#ifdef nvmlEccSramErrorStatus_v1
  if (sram->version != nvmlEccSramErrorStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
#endif
  return number(device, "sram_threshold", &sram->threshold_exceeded);
}
nvmlReturn_t unrepairable(nvmlDevice_t device, unsigned* words) {
  return number(device, "unrepairable", words + 1);
}
nvmlReturn_t fabric_info(nvmlDevice_t device, FabricInfo* info) {
#ifdef nvmlGpuFabricInfo_v2
  if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
#endif
  number(device, "cluster", &info->cluster.back());
  number(device, "clique", &info->clique);
  number(device, "fabric_status", &info->status);
  number(device, "fabric_mask", &info->health_mask);
  const nvmlReturn_t status = number(device, "fabric_state", &info->state);
  return status == NVML_ERROR_NOT_SUPPORTED ? NVML_SUCCESS : status;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t, unsigned long long* value) {
  return number(device, type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected" : "uncorrected",
                value);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 0;
  number(device, "uncorrectable_rows", uncorrected);
  number(device, "remap_pending", pending);
  return number(device, "remap_failed", failed);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* up) {
  return number(device, "nvlink" + std::to_string(link), up);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  return number(device, "remote_type." + std::to_string(link), type);
}
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t* pci) {
  return address(device, "remote." + std::to_string(link), pci);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  std::for_each_n(fields, count, [&](nvmlFieldValue_t& field) {
    field.valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field.nvmlReturn = number(
        device, "field" + std::to_string(field.fieldId) + "." + std::to_string(field.scopeId),
        &field.value.ullVal);
  });
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  const nvmlReturn_t status = number(device, "process", &processes->pid);
  *count = processes->pid == 0 ? 0 : 1;
  return status;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* /*set*/) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t) {
  int xid = 0;
  device->registered = types == nvmlEventTypeXidCriticalError;
  return number(device, "xid", &xid);
}

// An event is a change of a GPU's "xid".
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t, nvmlEventData_t* event, unsigned /*timeout*/) {
  for (auto& [uuid, device] : state().devices) {
    int xid = device.xid_sent;
    number(&device, "xid", &xid);
    if (!device.registered || xid == device.xid_sent) continue;
    device.xid_sent = xid;
    event->device = &device;
    event->eventData = xid;
    event->gpuInstanceId = ~0U;
    return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
