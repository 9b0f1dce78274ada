#pragma once

#include <cstdint>
#include <optional>

#include "proto/fault.pb.h"
#include "worker/replica/step/runner.h"

namespace shakedown {

using Faults = google::protobuf::RepeatedPtrField<pb::Fault>;

// Commits the injected faults, below the checks: on the device's memory, its time and the process.
class FaultInjector {
 public:
  struct Moment {
    const Runner& runner;
    std::uint32_t step;
    const Stage& stage;
  };

  // Commits those of `faults` that come before a trial's set-up.
  FaultInjector(Device& device, const Faults& faults, bool is_lone);

  // Whether a fault is to strike a stage that a fused step does not show.
  bool needs_every_stage(const Runner& runner, std::uint32_t step, const Faults& faults) const;

  // See StepRunner::run.
  void before(const Moment& now, const Faults& faults);
  void after(const Moment& now, const Faults& faults);

 private:
  bool is_its_stage(const pb::Fault& fault, const Moment& now) const;
  // Of a fault that strikes at random: noise for where, if it strikes this call.
  std::optional<std::uint64_t> strikes_now(const pb::Fault& fault, const Moment& now);
  void break_down(const Moment& now, const pb::Fault& fault);
  void overread(const Moment& now, const pb::Fault& fault);
  void flip(TensorView target, const pb::Fault& fault, std::uint64_t noise = 0);
  void spin(Delay delay);

  Device& device_;
  bool is_lone_;  // The trial has no other replica.
  bool on_cpu_;
  std::uint64_t calls_ = 0;
  Memory clock_;
  Memory discarded_;
};

}  // namespace shakedown
