#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

struct Progress {
  std::string workload;  // Empty before the first.
  std::string phase;
  std::uint32_t steps = 0;
  std::optional<std::uint32_t> total_steps;
  std::string place;  // In a burn-in, as describe_place gives it.
};

// Some rounds of a trial that counts.
struct StepTimes {
  struct Replica {
    std::uint32_t id = 0;
    double forward_ms = 0;
  };

  std::uint32_t steps = 0;  // Of the workload, up to here.
  double step_ms = 0;
  std::vector<Replica> replicas;
};

// Follows a run, and may end it. The run's one thread calls it.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  // Called often.
  virtual void on_progress(const Progress& /*progress*/) {}
  virtual void on_step_times(const StepTimes& /*lap*/) {}
  virtual void on_sample(std::uint32_t /*replica*/, const pb::GpuSample& /*sample*/) {}
  // Once the workers have joined, when the findings change, after each workload, and now and then
  // during the steps: with the report as it would stand if the run were killed now.
  virtual void on_joined(const pb::Report& /*report*/) {}
  virtual void on_findings(const pb::Report& /*report*/) {}
  virtual void on_workload(const pb::Report& /*report*/, const pb::WorkloadResult& /*result*/) {}
  virtual void on_steps(const pb::Report& /*report*/) {}
  // What the run does about a finding.
  virtual void on_note(const std::string& /*note*/) {}
  virtual void on_output(std::uint32_t /*replica*/, std::string_view /*bytes*/) {}

  // The bad hosts for which a retest waits.
  virtual std::vector<std::string> wanted_hosts() { return {}; }
  // Why the run must stop now, if it must. Asked at least every 50 ms.
  virtual std::optional<std::string> interruption() { return std::nullopt; }
};

// Tells two observers, in turn.
class BothObservers : public RunObserver {
 public:
  BothObservers(RunObserver& first, RunObserver& second) : both_{&first, &second} {}

  void on_progress(const Progress& progress) override { tell(&RunObserver::on_progress, progress); }
  void on_step_times(const StepTimes& lap) override { tell(&RunObserver::on_step_times, lap); }
  void on_sample(std::uint32_t replica, const pb::GpuSample& sample) override {
    tell(&RunObserver::on_sample, replica, sample);
  }
  void on_joined(const pb::Report& report) override { tell(&RunObserver::on_joined, report); }
  void on_findings(const pb::Report& report) override { tell(&RunObserver::on_findings, report); }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& result) override {
    tell(&RunObserver::on_workload, report, result);
  }
  void on_steps(const pb::Report& report) override { tell(&RunObserver::on_steps, report); }
  void on_note(const std::string& note) override { tell(&RunObserver::on_note, note); }
  void on_output(std::uint32_t replica, std::string_view bytes) override {
    tell(&RunObserver::on_output, replica, bytes);
  }
  std::optional<std::string> interruption() override {
    const std::optional<std::string> why = both_[0]->interruption();
    return why ? why : both_[1]->interruption();
  }

 private:
  template <class Method, class... Arguments>
  void tell(Method method, const Arguments&... arguments) {
    for (RunObserver* observer : both_) (observer->*method)(arguments...);
  }

  std::array<RunObserver*, 2> both_;
};

}  // namespace shakedown
