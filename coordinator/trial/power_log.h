#pragma once

#include <optional>

#include "base/ranges.h"
#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/fleet/fleet.h"

namespace shakedown {

// The mean power and clock of a trial's GPUs during its steps.
class PowerLog {
 public:
  // Both outlive it.
  PowerLog(const Fleet& fleet, const Members& members) : fleet_(fleet), members_(members) {}

  // Called as the steps begin, and often while they run.
  void look() {
    if (at_start_.empty()) {
      began_ = fleet_.now();
      at_start_ = readings();
    }
    if (once_settled_.empty() && fleet_.now() - began_ >= kSettling) once_settled_ = readings();
  }

  std::optional<Load> load(std::size_t rank) const {
    const Reading now = reading(members_[rank]);
    for (const std::vector<Reading>* since : {&once_settled_, &at_start_}) {
      if (since->empty() || now.samples == (*since)[rank].samples) continue;
      const Reading& then = (*since)[rank];
      Load load{(now.watts - then.watts) / (now.samples - then.samples)};
      if (const std::uint32_t clocks = now.clock_samples - then.clock_samples;
          since == &once_settled_ && clocks >= kFewestClocks)
        load.sm_mhz = (now.sm_mhz - then.sm_mhz) / clocks;
      return load;
    }
    return std::nullopt;
  }

 private:
  // A reading is the mean of the last second, so the first ones are partly of the time before.
  static constexpr Milliseconds kSettling{1200};
  // At its power limit, a GPU's clock jumps by a quarter from one sample to the next.
  static constexpr std::uint32_t kFewestClocks = 3;

  struct Reading {
    double watts = 0;
    std::uint32_t samples = 0;
    double sm_mhz = 0;
    std::uint32_t clock_samples = 0;
  };

  Reading reading(const Member& member) const {
    const Hardware::Gpu& gpu = fleet_.hardware().devices().at(member.device);
    const Fleet::Replica& replica = fleet_.replica(member.id);
    return {gpu.watts, gpu.power_samples, replica.sm_mhz, replica.clock_samples};
  }

  std::vector<Reading> readings() const {
    return mapped(members_, [&](const Member& member) { return reading(member); });
  }

  const Fleet& fleet_;
  const Members& members_;
  Milliseconds began_{};
  std::vector<Reading> at_start_;
  std::vector<Reading> once_settled_;
};

}  // namespace shakedown
