// One look at a whole host, without a load. proto/host_check.h describes the result.
#pragma once

#include <filesystem>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// The bus, the ports and the kernel's log.
pb::Hello survey_kernel(const std::filesystem::path& root);

// Adds all GPUs that NVML shows, as far as they answer by the deadline. It leaves NVML open and may
// leave threads in the driver, so the process should end after it.
void survey_gpus(const std::filesystem::path& root, Clock::time_point deadline, pb::Hello& hello);

inline constexpr const char* kNvmlHangs = "NVML has stopped answering";

}  // namespace shakedown
