// The coordinator of `shakedown watch`: from the workers' news to the report.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/job/attempt.h"

namespace shakedown {

// It decides which processes are the job's ranks. A replica of the report is a rank, or in a job of
// one process a replica of nn.DataParallel.
class JobJudge {
 public:
  static constexpr int kOwnWorker = -1;

  // `first` has the run's id, title and command.
  JobJudge(pb::Report first, Milliseconds timeout);

  void add(int worker, const pb::JobNews& news);
  // Its stream has ended.
  void lose(int worker);
  // `now` leaves out the time for which this process was suspended.
  void advance(Milliseconds now);

  // Whether every worker that has been heard has ended, and whether every rank has been heard.
  bool have_all_ended() const;
  bool has_all_ranks() const { return attempt_->ranks().size() >= attempt_->size(); }
  // Whether it is sure to be the worker that writes the report.
  bool has_rank_0() const;
  bool hangs() const { return attempt_->hangs(); }
  // The time since any rank last made progress.
  Milliseconds idle() const;

  Findings findings() const;
  // As it would stand if the job were killed now, and as it stands at the end.
  pb::Report snapshot();
  pb::Report close();

 private:
  using Process = std::pair<int, std::uint32_t>;  // A worker, and its number for the process.

  void place(const Process& process, const std::string& host, const pb::RankIdentity& identity);
  void begin_another_attempt();
  void add_device(const std::string& host, const pb::DeviceInfo& device);
  void add_sensors(const std::string& host, const pb::JobNews::Sensors& sensors);
  Findings findings_of_the_attempt() const;
  Members members() const;
  std::vector<std::string> find_doubts() const;
  void add_replicas_and_hosts(pb::Report& report) const;

  pb::Report first_;
  Milliseconds timeout_;
  Milliseconds now_{};
  std::optional<JobAttempt> attempt_;
  Findings earlier_;  // Of the attempts before it.
  std::uint32_t most_ranks_ = 0;
  std::map<Process, std::uint32_t> rank_of_;
  std::map<int, std::optional<int>> workers_;  // With the exit codes of their commands.
  std::string signal_;
  std::set<std::string> gaps_;
  Hardware hardware_;
  std::map<std::string, std::uint32_t> readers_;  // A number for each GPU.
  std::map<std::pair<int, std::string>, double> first_seen_;
  bool is_closed_ = false;
};

}  // namespace shakedown
