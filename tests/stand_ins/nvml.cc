// Takes the place of the driver's NVML. Every call reads the file that STAND_IN_NVML names, whose
// lines are "UUID KEY VALUE". A value of -N is NVML's error N, and "hang" never returns. The key
// "all" stands for every other. The calls that are not here are those that an old driver lacks.
// NVIDIA's nvml.h, with the notices at its top, applies to this file.
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <map>
#include <string>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming): NVML's name.
  std::string uuid;
  bool registered = false;
  int xid_sent = 0;
};

namespace {

std::deque<nvmlDevice_st>& devices() {
  static auto* const all = new std::deque<nvmlDevice_st>;
  return *all;
}

nvmlReturn_t look_up(const std::string& uuid, const std::string& key, std::string& value) {
  const char* path = std::getenv("STAND_IN_NVML");
  std::ifstream file(path == nullptr ? "" : path);
  std::map<std::string, std::string> values;
  for (std::string owner, name, text; file >> owner >> name >> text;) {
    if (owner == uuid) values[name] = text;
  }
  if (values.empty()) return NVML_ERROR_NOT_FOUND;
  value = values.contains("all") ? values["all"] : values.contains(key) ? values[key] : "-3";
  while (value == "hang") pause();
  return value.starts_with('-') ? static_cast<nvmlReturn_t>(-std::stoi(value)) : NVML_SUCCESS;
}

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
  *device = &devices().emplace_back(nvmlDevice_st{uuid});
  return NVML_SUCCESS;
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
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned* value) {
  return number(device, "mhz", value);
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

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t, unsigned long long* value) {
  return number(device, type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "corrected" : "uncorrected",
                value);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  *corrected = *uncorrected = 0;
  number(device, "remap_pending", pending);
  return number(device, "remap_failed", failed);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* up) {
  return number(device, "nvlink" + std::to_string(link), up);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int /*count*/, nvmlFieldValue_t* field) {
  field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
  field->nvmlReturn = number(
      device, "field" + std::to_string(field->fieldId) + "." + std::to_string(field->scopeId),
      &field->value.ullVal);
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
  for (nvmlDevice_st& device : devices()) {
    int xid = device.xid_sent;
    number(&device, "xid", &xid);
    if (!device.registered || xid == device.xid_sent) continue;
    device.xid_sent = xid;
    event->device = &device;
    event->eventData = xid;
    return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
