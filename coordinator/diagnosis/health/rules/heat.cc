#include <fmt/format.h>

#include "base/text.h"
#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/health/health_rules.h"
#include "proto/host_check.h"

namespace shakedown {
namespace {

constexpr const char* kCool = "Check its fans, its heat sink and its airflow.";
constexpr const char* kPower = "Check its power supply and its cables, and its cooling.";

std::uint32_t samples_with(const google::protobuf::Map<std::string, std::uint32_t>& counts,
                           const char* reason) {
  const auto found = counts.find(reason);
  return found == counts.end() ? 0 : found->second;
}

bool is_lasting(const pb::GpuHealth& health, const char* reason, std::uint32_t seconds,
                const RunState& run) {
  constexpr std::uint32_t kOften = 20;
  constexpr std::uint32_t kOneIn = 20;
  if (run.is_check)
    return samples_with(health.longest_throttling(), reason) >= kLastingCheckSamples;
  const std::uint32_t count = samples_with(health.throttled_under_load(), reason);
  return samples_with(health.longest_throttling(), reason) >= seconds * kSamplesASecond ||
         (count >= kOften && count * kOneIn >= health.loaded_samples()) ||
         (run.is_over && count >= 2 && count * 2 >= health.loaded_samples());
}

void judge_heat(const GpuView& gpu, const RunState& run, Symptoms& symptoms) {
  constexpr std::uint32_t kHardwareSeconds = 3;
  constexpr std::uint32_t kSoftwareSeconds = 10;
  const pb::GpuHealth& health = gpu.health();
  // Returns whether it was seen at all.
  const auto judge = [&](const char* reason, std::uint32_t seconds, const char* what,
                         const char* action) {
    const std::uint32_t count = samples_with(health.throttled_under_load(), reason);
    if (count == 0) return false;
    const std::string heat =
        health.has_max_celsius() ? fmt::format(", at up to {} °C", health.max_celsius()) : "";
    symptoms.add(
        at_gpu(gpu),
        {F::THERMAL, is_lasting(health, reason, seconds, run) ? F::ERROR : F::WARNING, F::RETEST,
         fmt::format("{} in {} of {}{}{}", what, count, counted(health.loaded_samples(), "sample"),
                     under_load(run), heat),
         action});
    return true;
  };
  const bool hot =
      judge(kHardwareThermal, kHardwareSeconds, "a thermal slowdown by the hardware", kCool);
  const bool braked = judge(kPowerBrake, kHardwareSeconds, "the power brake", kPower);
  // This reason is also set with either of those two, and for a moment when a clock changes.
  if (!hot && !braked && is_lasting(health, kHardwareSlowdown, kHardwareSeconds, run))
    judge(kHardwareSlowdown, kHardwareSeconds, "a slowdown by the hardware", kPower);
  const bool holds_a_target = gpu.model != nullptr
                                  ? gpu.model->consumer()
                                  : gpu.info().model().find("GeForce") != std::string::npos;
  if (!holds_a_target) judge(kSoftwareThermal, kSoftwareSeconds, "a thermal slowdown", kCool);
  if (health.slowdown_celsius() > 0 && health.max_celsius() >= health.slowdown_celsius()) {
    symptoms.add(at_gpu(gpu), {F::THERMAL, F::ERROR, F::RETEST,
                               fmt::format("{} °C, and the GPU slows down at {} °C",
                                           health.max_celsius(), health.slowdown_celsius()),
                               kCool});
  }
}

}  // namespace

void health_rules::heat(const HealthContext& context, Symptoms& symptoms) {
  for (const GpuView& gpu : context.gpus()) judge_heat(gpu, context.run, symptoms);
}

}  // namespace shakedown
