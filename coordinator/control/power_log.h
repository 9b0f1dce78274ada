#pragma once

#include <optional>

#include "coordinator/control/fleet.h"

namespace shakedown {

// The mean power of a trial's GPUs during its steps.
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

  std::optional<double> watts(std::size_t rank) const {
    const Reading now = reading(members_[rank]);
    for (const std::vector<Reading>* since : {&once_settled_, &at_start_}) {
      if (since->empty() || now.samples == (*since)[rank].samples) continue;
      return (now.watts - (*since)[rank].watts) / (now.samples - (*since)[rank].samples);
    }
    return std::nullopt;
  }

 private:
  // A reading is the mean of the last second, so the first ones are partly of the time before.
  static constexpr Fleet::Time kSettling{1200};

  struct Reading {
    double watts = 0;
    std::uint32_t samples = 0;
  };

  Reading reading(const Member& member) const {
    const Hardware::Gpu& gpu = fleet_.hardware().devices().at(member.device);
    return {gpu.watts, gpu.power_samples};
  }

  std::vector<Reading> readings() const {
    std::vector<Reading> all;
    for (const Member& member : members_) all.push_back(reading(member));
    return all;
  }

  const Fleet& fleet_;
  const Members& members_;
  Fleet::Time began_{};
  std::vector<Reading> at_start_;
  std::vector<Reading> once_settled_;
};

}  // namespace shakedown
