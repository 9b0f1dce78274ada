#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "coordinator/queries/telemetry.h"

namespace shakedown {

// A run that has not ended, or whose end is not on disk yet. The run's thread writes drafts, and
// clients see the one that was last shown; so nothing need be seen before it is stored. Any thread
// may call it.
class LiveRun : public RunObserver {
 public:
  using State = pb::RunSummary::State;

  struct Snapshot {
    pb::RunSummary summary;
    std::shared_ptr<const pb::Report> report;
  };

  // Unless it is `stored`, each draft is shown at once.
  LiveRun(pb::RunSummary summary, pb::Report report, bool stored);

  const std::string& id() const { return id_; }

  void on_progress(const Progress& progress) override;
  void on_step_times(const StepTimes& lap) override;
  void on_sample(std::uint32_t replica, const pb::GpuSample& sample) override;
  void on_joined(const pb::Report& report) override;
  void on_findings(const pb::Report& report) override { post(pb::RunSummary::RUNNING, report); }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& /*result*/) override {
    post(pb::RunSummary::RUNNING, report);
  }
  void on_steps(const pb::Report& report) override { post(pb::RunSummary::RUNNING, report, false); }
  void on_note(const std::string& note) override;
  void on_output(std::uint32_t replica, std::string_view bytes) override;
  std::vector<std::string> wanted_hosts() override;
  std::optional<std::string> interruption() override;

  // For a burn-in that resumes.
  void restore(const pb::Records& records);
  // `news` makes it a new revision.
  void post(State state, pb::Report report, bool news = true);
  void set_wanted_hosts(std::vector<std::string> hosts);
  // Asks the run to end, unless something has already.
  void interrupt(State state, const std::string& why);
  // Whether it has been cancelled or has met its deadline, and so must not resume.
  bool is_called_off() const;
  // Posts its last report, in the state of an interruption that it names.
  void finish(pb::Report report);
  // Ends it with its latest draft, which cannot be a pass.
  void abandon(State state, const std::string& why);
  // For one that has not started. Returns whether it has ended it.
  bool end_if_interrupted();

  Snapshot draft() const;
  void show(Snapshot snapshot);
  Snapshot shown() const;  // With the progress of this moment.

  pb::RunStatus status(bool brief) const;
  pb::Records records(const std::vector<std::uint32_t>& replicas = {}) const;
  double seconds_per_point() const;

 private:
  double seconds() const;

  const std::string id_;
  const bool stored_;
  mutable std::mutex mutex_;  // Guards the rest.
  Snapshot draft_;
  Snapshot shown_;
  Progress progress_;
  std::optional<Clock::time_point> began_;
  Telemetry telemetry_;
  std::deque<std::string> notes_;
  std::uint32_t notes_before_ = 0;
  std::vector<std::string> wanted_hosts_;
  std::optional<std::pair<State, std::string>> interruption_;
};

}  // namespace shakedown
