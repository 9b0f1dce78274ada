// Takes the place of nvml.cc where the build found no nvml.h.
#include "worker/agent/sensors/gpu_sensors.h"

namespace shakedown {

std::unique_ptr<GpuSensors> open_nvml(const std::vector<std::string>& /*uuids*/) { return nullptr; }

}  // namespace shakedown
