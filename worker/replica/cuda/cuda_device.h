// The GPU back end. This header needs none of CUDA's.
#pragma once

#include <memory>
#include <vector>

#include "worker/replica/session/program.h"

namespace shakedown {

// The GPUs that CUDA_VISIBLE_DEVICES leaves. It creates no CUDA context.
std::vector<DeviceIdentity> list_gpus();

// Lines of a name, a tab, and a version with its file. It needs no GPU and no driver.
std::string describe_libraries();

// By UUID. `markers` is a FlightRecorder's, and outlives the device.
std::unique_ptr<Device> open_gpu(const DeviceRequest& request, Markers& markers);

}  // namespace shakedown
