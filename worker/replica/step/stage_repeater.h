#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "proto/pb.h"
#include "proto/replica.pb.h"
#include "worker/replica/step/runner.h"
#include "worker/replica/units/unit_memory.h"

namespace shakedown {

// Runs one stage again and again on the same inputs, and counts what comes out. It keeps a GPU hot
// meanwhile.
class StageRepeater {
 public:
  // What one run of the stage has left.
  struct Call {
    std::span<const std::uint64_t> results;
    google::protobuf::RepeatedPtrField<pb::Mismatch> mismatches;
  };

  // The runner has stopped before that stage, and outlives this.
  StageRepeater(const Runner& runner, int stage);

  const Stage* stage() const { return &stage_; }
  pb::Repeated repeat(const pb::Repeat& request, const std::function<Call()>& run_once);

 private:
  // A tensor that the stage writes, and what it held before.
  struct Written {
    int probe = 0;
    TensorView tensor;
    Memory before;

    std::int64_t bytes() const { return tensor.elements * size_of(tensor.type); }
  };
  using HostCopies = std::vector<std::vector<std::byte>>;

  void run_calls(const pb::Repeat& request, const std::function<Call()>& run_once,
                 pb::Repeated& outcome);
  void keep_result(bool is_right);
  void compare_results();
  void keep_hot(Clock::duration call);

  Device& device_;
  const Stage& stage_;
  std::vector<Written> written_;  // None if the stage checks itself.
  HostCopies right_;
  HostCopies wrong_;
  std::optional<pb::Mismatch> mismatch_;
  int wrong_probe_ = 0;

  std::optional<UnitMemory> heater_;
  bool uses_tensor_cores_ = false;
  Clock::duration heat_owed_{};
};

}  // namespace shakedown
