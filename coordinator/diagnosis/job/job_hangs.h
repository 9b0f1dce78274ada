// Whom the ranks of a watched job are waiting for.
#pragma once

#include <chrono>
#include <optional>

#include "coordinator/diagnosis/job/calls.h"

namespace shakedown {

struct JobView {
  const WatchedRanks& ranks;
  const CallLedger& calls;
  std::uint32_t size;  // Some of that many ranks may not have been heard of.
  std::chrono::milliseconds now;
};

// Whether no rank that still runs has made progress for that long.
bool has_stalled(const JobView& job, std::chrono::milliseconds timeout);

// For a job that has stalled, or in which those ranks have given up a wait.
pb::Finding find_hang(const JobView& job, const ReplicaIds& witnesses);

// Ranks that have finished without an error, although others still needed them.
std::optional<pb::Finding> find_early_finishers(const JobView& job);

}  // namespace shakedown
