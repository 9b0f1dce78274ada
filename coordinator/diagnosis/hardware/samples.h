// Sums a GPU's samples up for the rules.
#pragma once

#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {

inline constexpr std::uint32_t kSamplesASecond = 2;

// A PCIe link takes a moment to speed up, so it is judged from this many samples on.
inline constexpr std::uint32_t kSettledPcieSamples = 4;

// Returns whether it could change a finding. No load comes before the run, whatever a sample says.
bool add_sample(Hardware::Gpu& gpu, const pb::GpuSample& sample, bool before_the_run);

}  // namespace shakedown
