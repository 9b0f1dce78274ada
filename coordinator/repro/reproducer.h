#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/causes/remedies.h"
#include "coordinator/repro/reductions.h"
#include "proto/report.pb.h"

namespace shakedown {

// The two files for a finding of that report. `specimen` has failed as it did, and has passed with
// `fix`.
pb::Reproducer write_reproducer(const pb::Report& report, const pb::Finding& finding,
                                const pb::Nccl& nccl, const FailingCase& failing,
                                const std::optional<Remedy>& fix);

struct ScriptRequest {
  FailingCase failing;
  std::optional<pb::Train> fixed;  // What the script's --fix runs.
  bool one_gpu = false;            // Then the replicas share it.
  std::uint32_t steps = 1;
  std::vector<std::string> notes;  // Paragraphs for its header; any text.
};

// A stand-alone PyTorch program that trains the model on random tensors.
std::string to_pytorch(const ScriptRequest& request);

// As lines of a comment, in Python or in YAML.
std::string as_comment(const std::vector<std::string>& paragraphs);

}  // namespace shakedown
