// The list of health rules. To add one, define health_rules::NAME in rules/NAME.cc, and list it
// here.
#pragma once

#include <ranges>

#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/health/symptoms.h"

// They run in this order, which is also the order of the symptoms within a finding.
#define SHAKEDOWN_HEALTH_RULES(RULE) \
  RULE(missing_gpus)                 \
  RULE(events)                       \
  RULE(port_changes)                 \
  RULE(heat)                         \
  RULE(memory_health)                \
  RULE(nvlink_errors)                \
  RULE(pcie)                         \
  RULE(nvlink_states)                \
  RULE(port_states)                  \
  RULE(host_settings)

namespace shakedown {

// All that a rule may read.
struct HealthContext {
  const Hardware& hardware;
  HostViews hosts;
  RunState run;

  auto gpus() const { return hosts | std::views::transform(&HostView::gpus) | std::views::join; }
};

namespace health_rules {
#define SHAKEDOWN_DECLARE(name) void name(const HealthContext& context, Symptoms& symptoms);
SHAKEDOWN_HEALTH_RULES(SHAKEDOWN_DECLARE)
#undef SHAKEDOWN_DECLARE
}  // namespace health_rules

inline const char* under_load(const RunState& run) { return run.is_check ? "" : " under load"; }

inline constexpr const char* kResetTheGpu = "Drain the GPU, reset it, and run again.";
inline constexpr const char* kServiceNvlink =
    "Reset the GPUs of this host. If the fault remains, have the NVLink hardware serviced.";
inline constexpr const char* kCheckTheSlot =
    "Check how the card and its riser are seated, and the slot's settings in the BIOS.";
inline constexpr const char* kCheckTheCable =
    "Check its cable, its transceivers and its switch port.";

}  // namespace shakedown
