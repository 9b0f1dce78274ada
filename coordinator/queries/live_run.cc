#include "coordinator/queries/live_run.h"

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostNotes = 50;

}  // namespace

LiveRun::LiveRun(pb::RunSummary summary, pb::Report report, bool stored)
    : id_(report.run_id()),
      stored_(stored),
      draft_{std::move(summary), std::make_shared<const pb::Report>(std::move(report))},
      shown_(draft_) {}

double LiveRun::seconds() const {
  return began_ ? std::chrono::duration<double>(Clock::now() - *began_).count() : 0;
}

void LiveRun::on_progress(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  progress_ = progress;
}

void LiveRun::on_step_times(const StepTimes& lap) {
  const std::lock_guard lock(mutex_);
  telemetry_.add(seconds(), lap);
}

void LiveRun::on_sample(std::uint32_t replica, const pb::GpuSample& sample) {
  const std::lock_guard lock(mutex_);
  telemetry_.add(seconds(), replica, sample);
}

void LiveRun::on_joined(const pb::Report& report) {
  {
    const std::lock_guard lock(mutex_);
    began_ = Clock::now() - std::chrono::duration_cast<Clock::duration>(
                                std::chrono::duration<double>(report.seconds()));
    telemetry_.resize(report.replicas_size());
  }
  post(pb::RunSummary::RUNNING, report);
}

void LiveRun::on_note(const std::string& note) {
  const std::lock_guard lock(mutex_);
  notes_.push_back(note);
  if (notes_.size() <= kMostNotes) return;
  notes_.pop_front();
  ++notes_before_;
}

void LiveRun::on_output(std::uint32_t replica, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  telemetry_.add_output(replica, bytes);
}

std::vector<std::string> LiveRun::wanted_hosts() {
  const std::lock_guard lock(mutex_);
  return wanted_hosts_;
}

void LiveRun::set_wanted_hosts(std::vector<std::string> hosts) {
  const std::lock_guard lock(mutex_);
  wanted_hosts_ = std::move(hosts);
}

std::optional<std::string> LiveRun::interruption() {
  const std::lock_guard lock(mutex_);
  return interruption_ ? std::optional(interruption_->second) : std::nullopt;
}

void LiveRun::restore(const pb::Records& records) {
  const std::lock_guard lock(mutex_);
  telemetry_ = Telemetry(records);
}

bool LiveRun::is_called_off() const {
  const std::lock_guard lock(mutex_);
  return interruption_ && interruption_->first != pb::RunSummary::INTERRUPTED;
}

void LiveRun::post(State state, pb::Report report, bool news) {
  Snapshot snapshot{summarise_run(report, state),
                    std::make_shared<const pb::Report>(std::move(report))};
  const std::lock_guard lock(mutex_);
  if (draft_.summary.has_submitted())
    *snapshot.summary.mutable_submitted() = draft_.summary.submitted();
  snapshot.summary.set_revision(draft_.summary.revision() + (news ? 1 : 0));
  std::swap(draft_, snapshot);
  if (state == pb::RunSummary::QUEUED) began_.reset();
  if (!stored_) shown_ = draft_;
}

void LiveRun::interrupt(State state, const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (!interruption_) interruption_.emplace(state, why);
}

void LiveRun::finish(pb::Report report) {
  std::unique_lock lock(mutex_);
  const bool cut_short = interruption_ && contains(report.inconclusive(), interruption_->second);
  const State state = cut_short ? interruption_->first : pb::RunSummary::FINISHED;
  lock.unlock();
  post(state, std::move(report));
}

void LiveRun::abandon(State state, const std::string& why) {
  pb::Report report = *draft().report;
  break_off(report, why);
  post(state, std::move(report));
}

bool LiveRun::end_if_interrupted() {
  std::unique_lock lock(mutex_);
  const auto interruption = interruption_;
  lock.unlock();
  if (interruption) abandon(interruption->first, interruption->second);
  return interruption.has_value();
}

LiveRun::Snapshot LiveRun::draft() const {
  const std::lock_guard lock(mutex_);
  return draft_;
}

void LiveRun::show(Snapshot snapshot) {
  const std::lock_guard lock(mutex_);
  std::swap(shown_, snapshot);
}

LiveRun::Snapshot LiveRun::shown() const {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot = shown_;
  pb::RunSummary& summary = snapshot.summary;
  if (is_over(summary.state())) return snapshot;
  summary.set_seconds(std::max(summary.seconds(), seconds()));
  summary.set_workload(progress_.workload);
  summary.set_phase(progress_.phase);
  summary.set_steps(progress_.steps);
  if (progress_.total_steps) summary.set_total_steps(*progress_.total_steps);
  return snapshot;
}

pb::RunStatus LiveRun::status(bool brief) const {
  const Snapshot snapshot = shown();
  pb::RunStatus status = make_status(snapshot.summary, *snapshot.report, brief);
  const std::lock_guard lock(mutex_);
  if (!is_over(snapshot.summary.state())) telemetry_.fill_in(status);
  status.mutable_notes()->Add(notes_.begin(), notes_.end());
  status.set_notes_before(notes_before_);
  return status;
}

pb::Records LiveRun::records(const std::vector<std::uint32_t>& replicas) const {
  const std::lock_guard lock(mutex_);
  return telemetry_.records(replicas);
}

double LiveRun::seconds_per_point() const {
  const std::lock_guard lock(mutex_);
  return telemetry_.seconds_per_point();
}

}  // namespace shakedown
