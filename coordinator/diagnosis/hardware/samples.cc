#include <algorithm>
#include <array>

#include "coordinator/diagnosis/hardware/hardware.h"

namespace shakedown {
namespace {

// In the order of NVML's bits.
constexpr std::array kThrottleReasons = {
    "idle",       "application_clocks", "power_cap",      kHardwareSlowdown,
    "sync_boost", kSoftwareThermal,     kHardwareThermal, kPowerBrake};
constexpr std::size_t kFirstSlowdown = 3;

bool is_idle(const pb::GpuSample& sample) { return (sample.throttle_reasons() & 1) != 0; }

void add_extremes(pb::GpuHealth& health, const pb::GpuSample& sample) {
  if (sample.has_celsius())
    health.set_max_celsius(std::max(health.max_celsius(), sample.celsius()));
  if (sample.has_memory_celsius())
    health.set_max_memory_celsius(std::max(health.max_memory_celsius(), sample.memory_celsius()));
  if (sample.has_memory_mhz())
    health.set_max_memory_mhz(std::max(health.max_memory_mhz(), sample.memory_mhz()));
  if (sample.has_sm_mhz()) health.set_max_sm_mhz(std::max(health.max_sm_mhz(), sample.sm_mhz()));
  if (sample.has_sm_mhz() && !is_idle(sample))
    health.set_min_sm_mhz(health.has_min_sm_mhz() ? std::min(health.min_sm_mhz(), sample.sm_mhz())
                                                  : sample.sm_mhz());
  if (sample.has_watts()) health.set_max_watts(std::max(health.max_watts(), sample.watts()));
}

bool add_throttling(Hardware::Gpu& gpu, const pb::GpuSample& sample, bool loaded) {
  constexpr std::uint32_t kSamplesBetweenNews = 20;
  pb::GpuHealth& health = *gpu.info.mutable_health();
  bool is_news = false;
  for (std::size_t bit = 0; bit < kThrottleReasons.size(); ++bit) {
    const char* reason = kThrottleReasons.at(bit);
    const bool is_set = (sample.throttle_reasons() >> bit & 1) != 0;
    if (is_set) ++(*health.mutable_throttled())[reason];
    if (!is_set || !loaded) {
      if (!gpu.throttling.empty()) gpu.throttling.erase(reason);
      continue;
    }
    const std::uint32_t count = ++(*health.mutable_throttled_under_load())[reason];
    const std::uint32_t streak = ++gpu.throttling[reason];
    std::uint32_t& longest = (*health.mutable_longest_throttling())[reason];
    if (bit >= kFirstSlowdown &&
        ((streak > longest && streak <= kSamplesBetweenNews) || count % kSamplesBetweenNews == 0))
      is_news = true;
    longest = std::max(longest, streak);
  }
  return is_news;
}

// A GPU slows its link down in the performance states that save power, and only in those.
bool add_pcie(Hardware::Gpu& gpu, const pb::GpuSample& sample) {
  constexpr std::uint32_t kSlowestWorkingState = 2;
  constexpr std::uint32_t kLastingSamples = 5 * kSamplesASecond;
  const bool awake = sample.has_performance_state()
                         ? sample.performance_state() <= kSlowestWorkingState
                         : sample.has_throttle_reasons() && !is_idle(sample);
  if (!awake || (sample.pcie_generation() == 0 && sample.pcie_width() == 0)) {
    gpu.worse_pcie_samples = 0;
    return false;
  }
  pb::GpuHealth& health = *gpu.info.mutable_health();
  if (sample.pcie_generation() > health.pcie_generation())
    health.set_pcie_generation(sample.pcie_generation());
  if (sample.pcie_width() > health.pcie_width()) health.set_pcie_width(sample.pcie_width());
  const auto is_below = [](std::uint32_t now, std::uint32_t best) { return now > 0 && now < best; };
  const bool worse = is_below(sample.pcie_generation(), health.pcie_generation()) ||
                     is_below(sample.pcie_width(), health.pcie_width());
  gpu.worse_pcie_samples = worse ? gpu.worse_pcie_samples + 1 : 0;
  const bool has_fallen = gpu.worse_pcie_samples == kLastingSamples;
  if (has_fallen) gpu.fallen_pcie = sample;
  const bool is_short = is_below(health.pcie_generation(), health.before().pcie_max_generation()) ||
                        is_below(health.pcie_width(), 16);
  return (++gpu.pcie_samples == kSettledPcieSamples && is_short) || has_fallen;
}

}  // namespace

bool add_sample(Hardware::Gpu& gpu, const pb::GpuSample& sample, bool before_the_run) {
  pb::GpuHealth& health = *gpu.info.mutable_health();
  const bool overheats = health.has_slowdown_celsius() &&
                         sample.celsius() >= health.slowdown_celsius() &&
                         sample.celsius() > health.max_celsius();
  health.set_samples(health.samples() + 1);
  gpu.latest = sample;
  add_extremes(health, sample);
  if (sample.has_watts()) {
    gpu.watts += sample.watts();
    ++gpu.power_samples;
  }
  const bool loaded = !before_the_run && !is_idle(sample);
  if (loaded) health.set_loaded_samples(health.loaded_samples() + 1);
  const bool slows = add_throttling(gpu, sample, loaded);
  const bool narrows = !before_the_run && add_pcie(gpu, sample);
  return overheats || slows || narrows;
}

}  // namespace shakedown
