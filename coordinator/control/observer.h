#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

using Clock = std::chrono::steady_clock;

struct Progress {
  std::string workload;  // Empty before the first.
  std::string phase;
  std::uint32_t steps = 0;
  std::optional<std::uint32_t> total_steps;
};

// Follows a run, and may end it. The run's one thread calls it.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  // Called often.
  virtual void on_progress(const Progress& progress) = 0;
  // Once the workers have joined, when the findings change, and after each workload: with the
  // report as it would stand if the run were killed now.
  virtual void on_joined(const pb::Report& report) = 0;
  virtual void on_findings(const pb::Report& report) = 0;
  virtual void on_workload(const pb::Report& report, const pb::WorkloadResult& result) = 0;
  // What the run does about a finding.
  virtual void on_note(const std::string& note) = 0;
  virtual void on_output(std::uint32_t replica, std::string_view bytes) = 0;

  // Why the run must stop now, if it must. Asked at least every 50 ms.
  virtual std::optional<std::string> interruption() = 0;
};

}  // namespace shakedown
