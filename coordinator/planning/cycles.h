// A burn-in runs each workload once in every cycle, and its report has one entry for all of them.
#pragma once

#include <cstdint>

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// Each cycle has other data. A run that is no burn-in has cycle 0.
inline std::uint64_t seed_of_cycle(std::uint64_t seed, std::uint32_t cycle) {
  return seed + std::max(cycle, 1U) - 1;
}

// Only what names the workload, and nothing that it has measured.
pb::WorkloadResult blank_result(const pb::WorkloadResult& result);

// Counts are summed. Of each speed the later one stays, unless the earlier was below its floor.
pb::WorkloadResult join_results(const pb::WorkloadResult& earlier, pb::WorkloadResult later);

// Of each criterion the worse stays.
void join_criteria(const std::vector<pb::Criterion>& earlier, pb::Report& report);

// What a device had been through before a pause.
void join_health(const pb::GpuHealth& earlier, pb::GpuHealth& later);

// Whether both have one kind and name the same parts, in whatever words.
bool is_same_fault(const pb::Finding& one, const pb::Finding& other);

}  // namespace shakedown
