#pragma once

#include <vector>

#include "workloads/plan/step_plan.h"

namespace shakedown {

// When the probes of a fused step are taken. A tensor's digest waits for a kernel that reads the
// tensor anyway, and is taken by itself only if none has by the time that the memory is reused. The
// checksums, and a weight's first digest, say when a value changed, and so do not wait. That
// digest, and a gradient's in fixed point, can be taken as the value is written: the second digest,
// or the checksum, reads it back. What only a library would read is read back by the kernel that
// stores it, from the L2 cache.
struct ProbeSchedule {
  static constexpr int kNone = -1;

  ProbeSchedule(const Graph& graph, const StepPlan& plan);

  std::vector<std::vector<int>> due;  // For each stage, the probes that can wait no longer.
  std::vector<int> waiting;           // For each tensor, the probe that a kernel may take.
  std::vector<std::int32_t> sources;  // For each probe, itself or an earlier one of the same bytes.
  // For each parameter, its bucket if the updates can take the probes of that bucket's sums.
  std::vector<int> summed_in;
  // For those parameters of a lone replica: the probes that a LoneSum takes, and `sources` with one
  // checksum for all three of a bucket.
  std::vector<int> left_to_lone_updates;
  std::vector<std::int32_t> lone_sources;
  std::vector<bool> read_back;  // For each probe, whether its own stage's kernels may take it.
  std::vector<bool> shares_a_launch;  // For each stage, whether its probes can go with the next's.
};

// Whether a fused step hides the result of that stage, or takes it for that of an earlier one.
bool is_hidden_by_fusing(const Graph& graph, const StepPlan& plan, int stage);

}  // namespace shakedown
