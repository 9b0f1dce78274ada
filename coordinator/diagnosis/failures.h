// From errors, exits and silence to findings.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings.h"
#include "proto/control.pb.h"

namespace shakedown {

// The library of the error that stands for a worker's broken stream.
inline constexpr const char* kWorkerLibrary = "worker";

struct ReplicaOutcome {
  std::optional<pb::Failure> failure;  // With at least one error.
  pb::Recorder recorder;
};

struct Judgement {
  Findings findings;
  std::vector<std::string> inconclusive;  // Failures of this program itself.
};

// One finding for each kind of root error. The replicas that had none are bystanders, and so are
// those whose all-reduce failed only because a peer did. `outcomes` is by replica.
Judgement judge_failures(const Model& model, std::span<const ReplicaOutcome> outcomes);

// Names no culprit, but says where each replica's device stood.
pb::Finding judge_hang(const Model& model, std::span<const ReplicaOutcome> outcomes,
                       std::chrono::milliseconds silence);

// Workers that have no usable device, or do not match rank 0. `hellos` is by rank.
Findings judge_workers(std::span<const pb::Hello> hellos);

}  // namespace shakedown
