#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/replica/step/probe_schedule.h"
#include "worker/replica/step/runner.h"
#include "worker/replica/step/tensor_memory.h"

namespace shakedown {

// How the gradients of all replicas are summed.
struct Reduction {
  Collective* collective = nullptr;  // None in the warm-up, where the sums are zero.
  std::uint32_t replicas = 1;
  std::vector<double> scales;  // For each parameter; all 1 if empty.

  FixedPoint format(const ParameterTensors& parameter) const;
  Collective* among(Bucket::Group group) const {
    switch (group) {
      case Bucket::Group::all_replicas: return collective;
    }
    return nullptr;
  }
};

// A tensor's values. It waits for the device.
std::vector<double> read_values(Device& device, TensorView tensor);

// Runs a training step. Its own words of the results are the GradientCounters.
class StepRunner : public Runner {
 public:
  StepRunner(Device& device, const Graph& model, std::uint32_t replica,
             std::optional<StageMarker>& marker);

  // Enqueues a whole step. It calls `before` ahead of each stage, and `after` between the stage's
  // work and its probes.
  void run(const StepInput& input, const Reduction& reduction = {}, const StageHook& after = {},
           const StageHook& before = {});

  // Runs a step, and waits for it. See AlgorithmChoices.
  std::map<std::string, std::vector<double>> time_algorithms(std::uint64_t seed);

  TensorView view(TensorId id) const override;
  // See read_values.
  std::vector<double> read(TensorId id) const;

  std::string algorithms() const;
  std::vector<std::string> gaps() const;

 private:
  void make_op(int node);
  void perform(const Stage& stage, const StepInput& input, const Reduction& reduction);
  void perform(const Fusion& fusion, const StepInput& input);
  void start_collective(int index, const Reduction& reduction);
  void generate(const Stage& stage, std::uint64_t state_key);
  void update(const Stage& stage, const ParameterTensors& parameter, const Reduction& reduction);
  // See LoneSum. `bucket` is from ProbeSchedule::summed_in.
  bool sums_alone(int bucket) const { return is_lone_ && bucket != ProbeSchedule::kNone; }
  Operands& operands(int node, const StepInput& input);
  TensorView offer(TensorId id);
  TensorView offer_as_written(const Stage& stage, TensorId id);
  void offer_all(const std::vector<TensorId>& ids, std::vector<TensorView>& views);
  void probe_after(int first, int last);
  void queue(int index);
  void take_probes(int next_stage);

  TensorMemory memory_;
  ProbeSchedule schedule_;
  Memory sources_;  // These two are the schedule's, on the device.
  Memory lone_sources_;
  std::vector<std::unique_ptr<Op>> ops_;  // One for each node.

  // Of the step that is being enqueued.
  StepMode mode_ = StepMode::stage_by_stage;
  bool is_lone_ = false;  // It is fused, and its trial has no other replica.
  int written_ = 0;       // Kernels may take the probes of the stages before this.
  std::vector<PendingDigest> pending_digests_;  // One for each probe.
  std::vector<ProbeTask> tasks_;
  std::int64_t queued_bytes_ = 0;  // Of those.
  Operands operands_;
  std::vector<TensorView> terms_;
};

}  // namespace shakedown
