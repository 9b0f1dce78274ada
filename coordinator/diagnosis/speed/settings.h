// The settings that would slow a job, as far as they show without a load of our own.
#pragma once

#include <string>
#include <vector>

#include "coordinator/diagnosis/speed/shortfalls.h"

namespace shakedown {

// For the GPUs of one host, as a health check has read them. Adds to `gaps` what it cannot tell.
Findings judge_settings(const Members& members, const Hardware& hardware, const Topology& topology,
                        std::vector<std::string>& gaps);

}  // namespace shakedown
