#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {

// Says what a healthy replica and its supervisor would, at their pace, and computes nothing. It
// commits the flips that it is given, and times transfers, so models and collectives both run.
class SimulatedReplica {
 public:
  using Report = std::function<void(pb::WorkerEvent)>;

  SimulatedReplica(Clock::duration step, Report report) : step_(step), report_(std::move(report)) {}

  void obey(const pb::WorkerCommand& command, Clock::time_point now);
  void advance(Clock::time_point now);
  const PlannedWorkload& model() const { return *model_; }  // Of the latest trial.

 private:
  void prepare(const pb::Prepare& request);
  void end_round();
  void add_step(const pb::Round& round, int phase, pb::StepFacts& facts) const;
  void recall(std::uint32_t ticket);
  void read_recorder();
  void answer(pb::ReplicaEvent event);
  void send(pb::WorkerEvent event);
  int stage_of(const pb::Fault& fault) const;

  Clock::duration step_;
  Report report_;
  std::shared_ptr<const PlannedWorkload> model_;
  std::uint32_t life_ = 0;
  std::uint32_t rank_ = 0;
  std::uint32_t replicas_ = 0;
  std::deque<pb::Round> waiting_;
  std::deque<pb::Round> remembered_;  // Only those with a flip.
  Clock::time_point round_ends_;
  Clock::time_point next_reading_;
  std::uint64_t readings_ = 0;
};

}  // namespace shakedown
