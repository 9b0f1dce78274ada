#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "proto/protocol.h"
#include "worker/replica/device/device.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// Where a plan's blocks lie on a device, in each step of a round. Those steps repeat each other's
// values, so in a fixed place a tensor that a kernel failed to write would pass on its old
// contents, and a stuck memory cell would spoil every copy alike.
//
// With guard pages each block has pages of its own between unmapped ones. It lies at their end in
// a round's first step, and at their start in the second.
class TensorMemory {
 public:
  // It is filled with noise from `key`.
  TensorMemory(Device& device, const Graph& graph, const StepPlan& plan, std::uint64_t key);

  std::byte* address(const Tensor& tensor, std::uint32_t step) const {
    return memory_.get() + starts_[tensor.block].at(step % kStepsPerRound) + tensor.offset;
  }

 private:
  void make_arena(Device& device, const StepPlan& plan);
  void make_islands(Device& device, const StepPlan& plan, std::int64_t alignment);

  Memory memory_;
  std::vector<Range> backed_;
  std::vector<std::array<std::int64_t, kStepsPerRound>> starts_;  // For each block.
};

}  // namespace shakedown
