// What goes into a trial, and what comes out.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/repeats/repeat_search.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/reasons.h"
#include "proto/control.pb.h"
#include "proto/fault.pb.h"

namespace shakedown {

using Seconds = std::chrono::duration<double>;

struct TrialSpec {
  const pb::Workload* workload = nullptr;  // Both outlive the trial.
  const PlannedWorkload* model = nullptr;
  std::string setting;  // In a sweep.
  Members members;      // By role.
  Members group;        // Which they are drawn from, and in which of its turns.
  std::uint32_t turn = 0;
  std::uint64_t seed = 0;

  // See shard_for_members, which the trial calls.
  struct Refitted {
    std::shared_ptr<const PlannedWorkload> model;
    std::string changes;
  };
  std::size_t planned_for = 0;  // The members of the group's first trial.
  Sharding sharding;
  Refitted refitted;

  // It ends at whichever limit comes first, but not before one round.
  std::uint32_t first_round = 0;
  std::uint32_t end_round = 0;
  Seconds duration = Seconds::max();

  Milliseconds timeout{};
  Milliseconds start_up_timeout{};
  Milliseconds connect_timeout{};  // Also of the first round, which makes the connections.

  std::optional<Milliseconds> cancel_at;  // Both by the fleet's clock.
  std::optional<Milliseconds> finish_by;  // It shortens the duration of one that counts.
  std::string experiment;  // What it changes, if it is one. It then has no self-test, and only
                           // lasting faults.
  ReplicaIds on_trial;     // Members that take part although they are unfit.
  bool reference = true;
  bool synchronise = false;
  std::uint32_t batch = 0;  // If not 0, each member has this in the place of the workload's.
  pb::Start::Transport transport_off = pb::Start::NONE;
  std::map<std::uint32_t, std::vector<std::string>> ports;  // By id: the only ones to use.
  bool diagnose = true;
  RepeatSearch* repeats = nullptr;  // Leads its one member, in the place of the rounds.
  std::vector<pb::Fault> faults;    // Passed on to the replicas, and read by nothing else.

  bool counts() const { return experiment.empty(); }
};

struct TrialResult {
  bool completed = false;
  Findings findings;  // With the run's numbers.
  std::vector<std::string> inconclusive;

  std::uint32_t good_rounds = 0;  // From the first, up to any that was bad or lost.
  std::uint32_t judged_rounds = 0;
  Seconds running{};     // The time of the judged rounds.
  Seconds connecting{};  // With the first round; zero if that never ended.
  Seconds exposed{};     // Of a step, in which a replica waited for collectives: the mean.
  Figures figures;       // Of one that has completed.
  Connections connections;
  std::vector<std::string> gaps;
  pb::WorkloadResult totals;  // Bytes, gradients, weights, SMs, self-test and reference only.
  std::vector<pb::ReplicaResult> replicas;  // By rank; bytes and errors only.
  std::vector<Timing> timings;
  ReplicaIds without_a_peer;
};

}  // namespace shakedown
