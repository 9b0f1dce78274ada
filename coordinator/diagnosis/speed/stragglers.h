// The all-reduce makes all steps equally long, so replicas are compared by their forward passes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// An even sample, of bounded size, of the times in a trial.
class TimeSample {
 public:
  void add(std::uint64_t nanoseconds);

  // Of the trial's later half, in which a hot device has slowed down, and sorted.
  std::vector<double> milliseconds() const;

 private:
  std::vector<std::uint64_t> kept_;
  std::uint64_t seen_ = 0;
  std::uint64_t stride_ = 1;
};

struct Timing {
  Member member;
  std::string signature;
  std::vector<double> milliseconds;  // Sorted.

  double median() const { return milliseconds[middle_of(milliseconds.size(), Middle::lower)]; }
};

struct Speeds {
  Findings findings;
  ReplicaIds compared;
};

// Compares those with equal signatures and enough steps. Replicas that share a GPU must be left
// out.
Speeds judge_speeds(std::span<const Timing> timings, bool on_cpu, const WorkloadKind& kind);

}  // namespace shakedown
