// The operation at which a watched job met an error of CUDA, cuDNN or NCCL, as a workload.
#pragma once

#include <string>

#include "coordinator/diagnosis/job/calls.h"

namespace shakedown {

// In a finding's next command, it stands for the workload's file.
inline constexpr std::string_view kOperationFile = "repro.yaml";

// Gives a finding about such an error its tensors, its workload and the command that runs that.
// Other findings stay as they are.
void add_failing_operation(pb::Finding& finding, const WatchedRanks& ranks, const CallLedger& calls,
                           const std::string& run_id);

}  // namespace shakedown
