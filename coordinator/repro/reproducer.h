#pragma once

#include <optional>

#include "coordinator/diagnosis/causes/remedies.h"
#include "coordinator/repro/reductions.h"
#include "proto/report.pb.h"

namespace shakedown {

// The two files for a finding of that report. `specimen` has failed as it did, and has passed with
// `fix`.
pb::Reproducer write_reproducer(const pb::Report& report, const pb::Finding& finding,
                                const pb::Nccl& nccl, const FailingCase& failing,
                                const std::optional<Remedy>& fix);

}  // namespace shakedown
