#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/workload.pb.h"
#include "worker/replica/cpu/cpu_device.h"
#include "worker/replica/step/step_runner.h"

namespace shakedown {

// A device with a flight recorder of its own.
struct TestDevice {
  TestDevice() : device(open_cpu({}, recorder.markers())) {}
  TestDevice(const decltype(Backend::open)& open, const std::string& id)
      : device(open({id}, recorder.markers())) {}

  // The latest step's probes and counters.
  std::vector<std::uint64_t> results(const StepRunner& runner) const;

  FlightRecorder recorder;
  std::unique_ptr<Device> device;
  std::optional<StageMarker> attempt;
};

// Overwrites an fp64 or integer tensor on the CPU.
void write_tensor(const StepRunner& runner, TensorId id, const std::vector<double>& values);

// Runs a step on `subject`, and again in fp64 on the CPU with each layer given the very inputs that
// it had on the subject. Every tensor of both passes must agree to within its precision, and
// the sample that a run takes must be well within what that allows.
void expect_agreement_with_fp64(TestDevice& subject, const pb::Train& train,
                                std::uint32_t replica = 0);

}  // namespace shakedown
