// From what a user asks for to what a run does.
#pragma once

#include <google/protobuf/duration.pb.h>

#include "coordinator/run/run.h"
#include "proto/service.pb.h"

namespace shakedown {

// The flight recorders are read a few times a second.
inline constexpr std::chrono::milliseconds kShortestTimeout{1000};
inline constexpr std::uint32_t kMostExpectedGpus = 1'000'000;

// What the workers of a run have in common.
struct Platform {
  bool on_cpu = false;
  bool fell_back = false;                        // To the CPU, for want of a GPU.
  std::optional<std::uint32_t> replicas_in_all;  // If that is known before they join.
  bool replicas_given = false;
  bool adapts = false;  // Its one worker starts as many replicas as the workloads ask for.
};

// Both check all of the spec, open no file, and throw InputError. The request has no workers.
RunRequest make_request(const pb::RunSpec& spec, const Platform& platform);
// Before its workers are known: for the first back end that it asks for and suits.
RunRequest make_request(const pb::RunSpec& spec);

// The most that any of its workloads asks for; 0 if none does.
std::uint32_t replicas_asked_for(const RunRequest& request);

std::chrono::milliseconds to_time(const google::protobuf::Duration& duration);
google::protobuf::Duration to_duration(std::chrono::milliseconds time);

}  // namespace shakedown
