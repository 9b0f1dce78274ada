#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/repro/reductions.h"

namespace shakedown {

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
