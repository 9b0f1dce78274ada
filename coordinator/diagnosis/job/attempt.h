// One start of a watched job's ranks, from their facts to the findings.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "coordinator/diagnosis/job/drift.h"
#include "coordinator/diagnosis/job/job_hangs.h"
#include "coordinator/diagnosis/job/pace.h"

namespace shakedown {

// A launcher that restarts the ranks begins another attempt. Its memory does not grow with the
// steps.
class JobAttempt {
 public:
  JobAttempt(std::chrono::milliseconds timeout, std::chrono::milliseconds now)
      : timeout_(timeout), now_(now), began_(now) {}

  void add_rank(std::uint32_t number, const std::string& host, const pb::RankIdentity& identity);
  void remove_rank(std::uint32_t number) { ranks_.erase(number); }
  void add(std::uint32_t number, const pb::RankFact& fact);
  // The rank's worker has gone without a word.
  void lose(std::uint32_t number);
  // The job has been told to end, so that what follows from this is no fault.
  void cancel() { is_cancelled_ = true; }

  // Judges all that is complete. After `is_last`, no more facts come.
  void advance(std::chrono::milliseconds now, bool is_last = false);

  // One for each fault. Until the end, a hang is taken back if the job goes on.
  Findings findings() const;
  std::vector<std::string> gaps() const;
  bool hangs() const { return hang_ || has_stalled(view(), timeout_); }
  const WatchedRanks& ranks() const { return ranks_; }
  const CallLedger& calls() const { return calls_; }
  std::uint32_t size() const;
  std::optional<double> step_ms() const;

 private:
  JobView view() const { return {ranks_, calls_, size(), now_}; }
  void add_pulse(WatchedRank& rank, const pb::RankPulse& pulse) const;
  void add_failure(WatchedRank& rank, const pb::RankFailure& failure) const;
  void add_model(std::uint32_t number, const pb::JobModel& model);
  void judge_step(const StepRow& row);
  void look_for_a_hang();
  std::optional<pb::Finding> find_why_it_stopped() const;

  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds now_;
  std::chrono::milliseconds began_;
  WatchedRanks ranks_;
  CallLedger calls_;
  RankRows<pb::JobStep> steps_;
  NotFiniteCheck not_finite_;
  PaceCheck pace_;
  std::map<std::string, DriftCheck> drifts_;
  std::map<std::pair<std::uint32_t, std::string>, DriftCheck*> drift_of_;  // By rank and model.
  std::map<std::uint32_t, std::size_t> layouts_;  // By rank, a hash of its first model's tensors.
  std::uint64_t reduced_bytes_ = 0;
  std::map<std::uint32_t, pb::WrongProduct> products_;
  std::set<std::string> gaps_;
  std::optional<pb::Finding> hang_;
  bool has_timed_out_ = false;
  bool is_cancelled_ = false;
  double timed_seconds_ = 0;
  std::uint64_t timed_steps_ = 0;
};

}  // namespace shakedown
