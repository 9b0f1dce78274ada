// How much slower than in an earlier run a speed may be, for --baseline and `shakedown compare`.
#pragma once

namespace shakedown {

// Shares of the earlier speed, which docs/speeds.md states.
struct SpeedThresholds {
  double warning;
  double error;
};

// The CPU, and a GPU that replicas share, vary far more.
constexpr SpeedThresholds speed_thresholds(bool own_gpu) {
  return own_gpu ? SpeedThresholds{0.9, 0.8} : SpeedThresholds{0.5, 0.25};
}

}  // namespace shakedown
