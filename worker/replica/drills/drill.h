#pragma once

#include <functional>
#include <memory>

#include "proto/replica.pb.h"
#include "worker/replica/step/runner.h"
#include "worker/replica/step/trial_part.h"
#include "workloads/kinds/planned_workload.h"

namespace shakedown {

// Runs the steps of a workload that knows its right answers. A kind of drill says what a stage does
// first, what its work is, and how that is checked.
class Drill : public Runner {
 public:
  struct Setting {
    Device& device;
    const pb::Workload& workload;
    Role role;
    std::optional<StageMarker>& attempt;  // See Runner.
  };
  // Connects this replica to the trial's others.
  using Join = std::function<Collective&()>;

  // As StepRunner::run. Before connect() it runs alone.
  void run(const StepInput& input, const StageHook& after = {}, const StageHook& before = {});
  virtual void connect(const pb::Connect& /*request*/, Rendezvous& /*rendezvous*/,
                       const Join& /*join*/) {}
  virtual void leave() {}
  // Adds what the results of a step say.
  virtual void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                         pb::StepFacts& facts) const;
  bool checks_a_lone_stage() const override { return true; }
  virtual std::string algorithm() const { return {}; }
  virtual std::vector<std::string> gaps() const { return {}; }

 protected:
  // A stage has two verdicts: on its result, and one more.
  enum Subject { kResult, kOther, kSubjects };

  // What a stage leaves in the results.
  struct Record {
    std::array<Verdict, kSubjects> verdicts;
    std::uint64_t began;
    std::uint64_t ended;
    std::uint64_t sms_tested;
  };

  explicit Drill(const Setting& setting) : Drill(setting, PlannedWorkload(setting.workload)) {}

  virtual void begin(const StepInput& /*input*/) {}
  virtual void prepare(int /*stage*/, const StepInput& /*input*/) {}
  virtual void work(int stage, const StepInput& input) = 0;
  virtual void check(int stage, const StepInput& input) = 0;
  // Whether the flight recorder is told when a stage has ended. That leaves a small gap.
  virtual bool is_recorded(int /*stage*/) const { return true; }

  DrillEngine& engine() const { return device().drill_engine(); }
  Role role() const { return role_; }
  // On the device, and in a copy of the results.
  Record* record(int stage) const {
    return reinterpret_cast<Record*>(result(plan().probes.size())) + stage;
  }
  Record record_in(std::span<const std::uint64_t> results, std::size_t stage) const;
  Verdict* verdict(int stage, Subject subject = kResult) const {
    return &record(stage)->verdicts.at(subject);
  }
  void start_transfer(int stage) { device().read_wall_clock(&record(stage)->began); }
  void end_transfer(int stage) { device().read_wall_clock(&record(stage)->ended); }
  // For a copy that waits for no other replica. On the CPU, other processes then add no time.
  void start_own_copy(int stage) { device().read_clock(&record(stage)->began, {}); }
  void end_own_copy(int stage) { device().read_clock(&record(stage)->ended, {}); }

  void join(const Join& join) { collective_ = &join(); }
  Collective* collective() const { return collective_; }
  // Holds later work back until every replica has come this far.
  void meet();
  // Once they have joined, all replicas rest for that long whenever they have worked for as long.
  // Replica 0 keeps the time, and the others wait for it.
  void pulse(const google::protobuf::Duration& length);

 private:
  Drill(const Setting& setting, PlannedWorkload model);
  std::uint64_t* woke() const { return reinterpret_cast<std::uint64_t*>(woke_.get()); }

  Role role_;
  Collective* collective_ = nullptr;
  Memory token_;  // What meet() sums.
  Memory woke_;
};

// Calls NAME_drill() of NAME_drill.cc, where NAME is the workload's kind. The build lists those
// files.
std::unique_ptr<Drill> make_drill(const Drill::Setting& setting);

// A replica's part in a trial of a drill. See Runner for `attempt`.
std::unique_ptr<TrialPart> make_drill_part(Device& device, const pb::Prepare& request,
                                           std::optional<StageMarker>& attempt);

}  // namespace shakedown
