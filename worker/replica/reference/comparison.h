#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "proto/pb.h"
#include "proto/replica.pb.h"
#include "worker/replica/reference/sampled_tensors.h"

namespace shakedown {

// The formula of one result of one stage.
using BoundFormula = std::function<Estimate(Index element)>;

// Compares a sample of a step's results with the fp64 formulas. Its calls belong in the hook that
// follows a stage's work, and wait for the device.
class Reference {
 public:
  // `key` chooses the sample.
  Reference(const StepRunner& runner, std::uint64_t key)
      : runner_(runner), key_(key), scratch_(runner.device()) {}

  // Does nothing once an element has been wrong: all that follows was computed from it.
  void compare(const Stage& stage);

  // Only that element of the tensor that a probe reads, if there is a formula for it.
  void compare_element(int probe, Index element);

  const pb::Comparison& result() const { return result_; }

 private:
  void compare_tensor(int probe, const BoundFormula& formula, SampledTensors& tensors,
                      std::optional<Index> only);

  const StepRunner& runner_;
  std::uint64_t key_;
  Scratch scratch_;
  pb::Comparison result_;
};

}  // namespace shakedown
