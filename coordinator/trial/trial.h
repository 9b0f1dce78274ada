#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>

#include "coordinator/diagnosis/verdict/sm_coverage.h"
#include "coordinator/planning/memory_shares.h"
#include "coordinator/trial/power_log.h"
#include "coordinator/trial/round_replayer.h"
#include "coordinator/trial/trial_channel.h"

namespace shakedown {

// One workload on one set of replicas. Each phase sends its commands and names the next. After a
// pass the replicas are ready for another trial; after anything else they have been told to end.
class Trial {
 public:
  Trial(Fleet& fleet, TrialSpec spec);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  void take(std::uint32_t replica, const pb::WorkerEvent& message);
  void tick() { channel_.tick(); }
  // Ends it at once, with what has been found.
  void cancel();

  const TrialSpec& spec() const { return spec_; }
  const Progress& progress() const { return progress_; }
  // Once after each change of findings(), which are what a cancellation would leave.
  bool has_news() { return std::exchange(news_, false); }
  Findings findings();

  // The rounds that count and have been judged since the last call, if there are any.
  std::optional<StepTimes> take_lap() { return std::exchange(lap_, std::nullopt); }

  bool is_in_trouble() const;
  bool is_over() const { return over_; }
  const TrialResult& result() const { return result_; }

 private:
  struct BadRound {
    std::uint32_t ticket = 0;
    Findings findings;  // By rank.
    bool of_warm_up = false;
  };

  void prepare();
  void send_prepare(bool hogs);
  void connect();
  void repeat();
  bool would_crawl();
  void test_the_checks();
  void check_self_test(std::uint32_t ticket, const pb::Fault& planted);
  void begin_rounds();
  void run_rounds();
  void check_round();
  void hand_out_rounds();
  void count(std::uint32_t ticket);
  void end_lap(const RoundRecord& record);
  void judge_rounds(const TrialChannel::Then& then);
  void judge_oldest_round();
  void inquire(std::list<BadRound>::iterator round);
  void finish();
  void dismiss(TrialChannel::Then then);
  void wind_up();
  void await_the_stuck();
  void note_hangs();
  void end();

  void await_answers(Milliseconds timeout, TrialChannel::Then then);
  void measure_speeds(const std::vector<std::optional<Load>>& loads);

  Fleet& fleet_;
  TrialSpec spec_;
  const PlannedWorkload& model_;
  std::map<std::uint32_t, std::uint32_t> ranks_;  // By id.
  TrialChannel channel_;
  TrialResult result_;
  Progress progress_;
  Phase phase_ = Phase::warm_up;
  bool started_ = false;
  bool news_ = false;
  bool over_ = false;

  std::deque<std::uint32_t> tickets_;  // Of the rounds that count and are not judged yet.
  std::uint32_t next_round_ = 0;
  std::uint32_t batch_ = 1;
  bool batches_open_ = false;  // Some workers' rounds wait for the next.
  Clock::time_point began_;
  Seconds round_time_{};     // By the coordinator's clock, so it includes every wait.
  Seconds own_step_time_{};  // Of the slowest replica, by its own clock.
  Seconds lap_began_{};      // In the time of the judged rounds, and after how many of them.
  std::uint32_t rounds_before_lap_ = 0;
  std::optional<StepTimes> lap_;
  PowerLog power_;
  SpeedMeter meter_;
  SmCoverage sm_coverage_;
  std::vector<MemoryShare> memory_;

  std::list<BadRound> bad_rounds_;
  std::optional<RoundReplayer> replayer_;
  Findings hangs_;
  std::optional<std::string> doubt_;  // About the checks themselves.
  Findings unplanted_;                // What the self-test found besides its own flip.
};

}  // namespace shakedown
