#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/replica/step/device.h"
#include "worker/replica/step/tensor_memory.h"
#include "workloads/step_plan.h"

namespace shakedown {

struct StepInput {
  std::uint64_t seed = 0;
  std::uint32_t step = 0;  // Gives the round, and with it the weights.
  std::uint32_t shard = 0;
};

// How the gradients of all replicas are summed.
struct Reduction {
  Collective* collective = nullptr;  // None in the warm-up, where the sums are zero.
  std::uint32_t replicas = 1;
  std::vector<double> scales;  // For each parameter; all 1 if empty.
};

// A tensor's values. It waits for the device.
std::vector<double> read_values(Device& device, TensorView tensor);

// The readings of the device's clock in a step's results.
enum StepTime { kStepBegan, kForwardEnded, kStepTimes };

// Runs a step plan on a device.
class StepRunner {
 public:
  // Where faults, the reference and tests act.
  using StageHook = std::function<void(const Stage&)>;

  // `attempt` is kept up to date with the stage that is being built or enqueued, so that the caller
  // can place an exception. The device and `attempt` outlive the runner.
  StepRunner(Device& device, Graph graph, std::uint32_t replica,
             std::optional<StageMarker>& attempt);
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;

  // Enqueues a whole step. It calls `before` ahead of each stage, and `after` between the stage's
  // work and its probes.
  void run(const StepInput& input, const Reduction& reduction = {}, const StageHook& after = {},
           const StageHook& before = {});

  // On the device: a word for each probe of the latest step, its GradientCounters, its StepTimes.
  const std::uint64_t* results() const {
    return reinterpret_cast<const std::uint64_t*>(results_.get());
  }
  std::size_t result_words() const { return plan_.probes.size() + kGradientCounters + kStepTimes; }

  // Where a tensor lies in the latest step.
  TensorView view(TensorId id) const;

  // Until the device has done all that is enqueued.
  void wait() const;
  // See read_values.
  std::vector<double> read(TensorId id) const;

  Device& device() const { return device_; }
  const Graph& graph() const { return graph_; }
  const StepPlan& plan() const { return plan_; }
  std::string algorithms() const;

 private:
  void make_op(int node);
  void perform(const Stage& stage, const StepInput& input, const Reduction& reduction);
  void generate(int node, std::uint64_t state_key);
  const Operands& operands(int node, const StepInput& input);
  void probe(const Stage& stage, StageMarker reached);
  void view_all(const std::vector<TensorId>& ids, std::vector<TensorView>& views) const;
  std::uint64_t* result(std::size_t index) const;

  Device& device_;
  std::optional<StageMarker>& attempt_;
  Graph graph_;
  StepPlan plan_;
  TensorMemory memory_;
  Memory results_;
  std::uint32_t step_ = 0;                // The latest.
  std::vector<std::unique_ptr<Op>> ops_;  // One for each node.

  // Reused from stage to stage.
  Operands operands_;
  std::vector<TensorView> terms_;
  std::vector<ProbeTask> tasks_;
};

}  // namespace shakedown
