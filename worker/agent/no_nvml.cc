// Takes the place of nvml.cc where the build found no nvml.h.
#include "worker/agent/sensors/gpu_sensors.h"

namespace shakedown {

std::unique_ptr<GpuSensors> open_nvml(const std::vector<std::string>& /*uuids*/) { return nullptr; }

std::optional<unsigned> count_nvml_gpus() { return std::nullopt; }

std::unique_ptr<GpuSensors> open_nvml_gpu(unsigned /*index*/, pb::DeviceInfo& /*info*/) {
  return nullptr;
}

}  // namespace shakedown
