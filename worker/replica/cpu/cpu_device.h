#pragma once

#include <memory>

#include "worker/replica/session/program.h"

namespace shakedown {

DeviceIdentity cpu_identity();

// Computes on the calling thread. `markers` outlives the device.
std::unique_ptr<Device> open_cpu(const DeviceRequest& request, Markers& markers);

}  // namespace shakedown
