// Memory without a name, which another process of the same user and host can open.
#pragma once

#include "worker/replica/device/device.h"

namespace shakedown {

// See Device::allocate_shared and Device::open_shared.
SharedMemory allocate_shared_pages(std::int64_t bytes);
Memory open_shared_pages(const std::string& handle, std::int64_t bytes);

}  // namespace shakedown
