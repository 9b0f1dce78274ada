#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/diagnosis/failures/failures.h"
#include "coordinator/diagnosis/results/round.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/trial/trial_spec.h"

namespace shakedown {

// The talk with one trial's replicas, who are numbered by rank: all that they have said, and the
// one way to wait for more. Nothing here blocks, so that trials can run side by side on one thread.
class TrialChannel {
 public:
  using Condition = std::function<bool()>;
  using Then = std::function<void()>;

  struct Run {
    RoundRecord record;                              // It has its facts once all have come.
    std::vector<std::optional<std::string>> packed;  // Until then, by rank.
    std::size_t reported = 0;
  };

  struct RoundRequest {
    std::uint32_t round = 0;
    std::uint32_t first_turn = 0;
    std::vector<pb::Fault> faults;  // With the run's numbers.
    std::map<std::uint32_t, pb::Hold> holds;
    // A worker gets this many rounds in one message, and answers them in one. The workers take
    // turns at that, so their messages do not all come at once. Some round after it must have 1.
    std::uint32_t batch = 1;
  };

  // `on_trouble` takes the place of the continuation of a wait that has failed.
  TrialChannel(Fleet& fleet, const TrialSpec& spec, Then on_trouble);

  void take(std::uint32_t rank, const pb::WorkerEvent& message);
  // Calls the continuation of the wait, if its time has come.
  void tick();

  // Fails if a replica has failed or is frozen, or none makes progress for `timeout`.
  void await(Milliseconds timeout, Condition done, Then then);
  // Cannot fail: it goes on after `most` in any case.
  void pause(Milliseconds most, Condition done, Then then);
  // Goes on at once, but from tick(), when the caller has returned.
  void go_on(Then then) {
    pause(
        {}, [] { return true; }, std::move(then));
  }
  void stop_waiting() { then_ = nullptr; }

  void send(std::uint32_t rank, pb::ReplicaCommand command);
  void send_to_all(const pb::ReplicaCommand& command);
  std::uint32_t submit(const RoundRequest& request);  // Returns the run's ticket.
  void forget(std::uint32_t ticket);
  // Sends what waits for its batch. `urgent` is for a trial in trouble: see pb::Ping.
  void flush(bool urgent);
  // Gets the digests that would show where these runs disagree, as far as they can be had.
  void recall(const std::vector<std::uint32_t>& tickets, Then then);

  bool is_complete(std::uint32_t ticket) const { return !runs.at(ticket).record.facts.empty(); }
  std::uint32_t newest_answer() const { return newest_answer_; }  // The highest such ticket.
  std::vector<RoundRecord> records(const std::vector<std::uint32_t>& tickets) const;
  // The lasting ones, or all.
  std::vector<pb::Fault> faults(bool with_one_time) const;

  std::size_t size() const { return outcomes_.size(); }
  bool all_answered() const { return unanswered_ == 0; }
  bool has_failure() const { return failed_; }
  Milliseconds timeout() const { return timeout_; }  // Of the latest wait that could fail.
  std::vector<ReplicaOutcome>& outcomes();

  Schedule schedule;
  std::vector<pb::Prepared> warm_ups;
  std::vector<pb::Connected> networks;
  std::vector<pb::Finished> farewells;
  std::map<std::uint32_t, Run> runs;  // By ticket; whoever submits one forgets it.
  std::map<std::uint32_t, pb::Inspection> inspections;
  pb::Repeated repeated;  // The latest.

 private:
  struct Contact {
    Milliseconds moved{};
    std::optional<Milliseconds> called;  // A ping that has not been answered.
  };

  void take_answer(std::uint32_t rank, const pb::ReplicaEvent& event);
  void take_facts(std::uint32_t rank, const pb::PackedRound& packed);
  void fail_for_misfit(std::uint32_t rank);
  void take_recorder(std::uint32_t rank, const pb::Recorder& recorder);
  void fail(std::uint32_t rank, const pb::Failure& failure);
  bool is_in_plan(const pb::Mismatch& mismatch) const;
  bool fits_plan(const pb::ReplicaEvent& event) const;
  bool fits_plan(const pb::RoundFacts& facts) const;
  bool has_stalled();

  Fleet& fleet_;
  const TrialSpec& spec_;
  Then on_trouble_;
  std::vector<ReplicaOutcome> outcomes_;
  std::vector<Contact> contacts_;
  std::vector<pb::RoundFacts> spare_facts_;
  std::uint32_t tickets_ = 0;
  std::uint32_t newest_answer_ = 0;
  int unanswered_ = 0;
  bool failed_ = false;

  Condition done_;
  Then then_;
  std::optional<Milliseconds> pause_until_;
  Milliseconds timeout_{};
  Milliseconds began_waiting_{};
  Milliseconds last_progress_{};
  Milliseconds last_ping_{};
  Milliseconds last_look_{};
};

}  // namespace shakedown
