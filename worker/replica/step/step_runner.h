#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/replica.pb.h"
#include "worker/replica/step/probe_schedule.h"
#include "worker/replica/step/runner.h"
#include "worker/replica/step/shard_map.h"
#include "worker/replica/step/tensor_memory.h"

namespace shakedown {

// How the gradients of all replicas are summed.
struct Reduction {
  Collective* collective = nullptr;  // None if it runs alone. The sums are then zero.
  std::uint32_t replicas = 1;
  std::vector<double> scales;  // For each parameter; all 1 if empty.

  FixedPoint format(const ParameterTensors& parameter) const;
};

// A tensor's values. It waits for the device.
std::vector<double> read_values(Device& device, TensorView tensor);

// What a step's results say of each bucket. All but the first are readings of the wall clock.
enum BucketWord { kBeyondBound, kSendBegan, kSendEnded, kWaitBegan, kWaitEnded, kBucketWords };

// Runs a training step. Its own words of the results are the GradientCounters and the BucketWords.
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
  TensorView in_transit(int bucket, Probe::Extent side) const override;
  // See read_values.
  std::vector<double> read(TensorId id) const;

  std::string algorithms() const;
  std::vector<std::string> gaps() const;

  std::size_t word_of(int bucket, BucketWord which) const {
    return plan().probes.size() + kGradientCounters + std::size_t{kBucketWords} * bucket + which;
  }
  // Sets the time that a step has waited, and leaves in `forward_ns` only the device's own work.
  void add_times(std::span<const std::uint64_t> results, pb::StepFacts& facts) const;

 private:
  StepRunner(Device& device, const Graph& model, const StepPlan& made, std::uint32_t replica,
             std::optional<StageMarker>& marker);

  void make_op(int node);
  void perform(const Stage& stage, const StepInput& input, const Reduction& reduction);
  void perform(const Fusion& fusion, const StepInput& input);
  void run_layer(const Stage& stage, const StepInput& input);
  void generate(const Stage& stage, const StepInput& input);
  // Among all of the layer's parameters.
  std::size_t place_of_own(int node, std::size_t own) const {
    return graph().nodes[node].parameters.size() - plan().layers[node].parameters.size() + own;
  }
  std::uint64_t state_key(const StepInput& input, int node) const;
  std::uint64_t parameter_key(const StepInput& input, int node, std::size_t place) const;
  void update(const Stage& stage, const ParameterTensors& parameter, const Reduction& reduction);
  // See LoneSum. `bucket` is from ProbeSchedule::summed_in.
  bool sums_alone(int bucket) const { return is_lone_ && bucket != ProbeSchedule::kNone; }
  Operands& operands(int node, Pass pass, const StepInput& input);
  TensorView offer(TensorId id);
  TensorView offer_as_written(const Stage& stage, TensorId id);
  void offer_all(const std::vector<TensorId>& ids, std::vector<TensorView>& views);
  void probe_after(int first, int last);
  void queue(int index);
  void take_probes(int next_stage);

  // These are in shard_stages.cc.
  void send(int index, const Reduction& reduction);
  void receive(int index, const Reduction& reduction);
  void timed(int bucket, BucketWord began, const Reduction& reduction,
             const std::function<void()>& work);
  void unpack(const Stage& stage, const StepInput& input, const Reduction& reduction);
  void pack(const Stage& stage, const Reduction& reduction);
  void check_bounds(int index);

  std::uint32_t rank_;
  bool on_gpu_;
  std::vector<int> original_numbers_;
  ExpertRows expert_rows_{*this};
  ShardMap shards_{*this, expert_rows_};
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
