#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>

#include "worker/replica/device/device.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// The first two give the same bits and the same digests.
enum class StepMode {
  stage_by_stage,  // Every tensor is in memory after its stage, and is digested then.
  fused,           // See Fusion and ProbeSchedule.
  unchecked,       // Fused, without digests: only for measuring what they cost.
};

struct StepInput {
  std::uint64_t seed = 0;
  std::uint32_t step = 0;  // Gives the round, and with it the weights.
  std::uint32_t shard = 0;
  StepMode mode = StepMode::stage_by_stage;
  // A step that goes stage by stage can end before a stage. Later ones can then run that stage
  // alone, on what that step has left.
  int end_stage = std::numeric_limits<int>::max();
  std::optional<int> only_stage;

  int first() const { return only_stage.value_or(0); }
  int end(const StepPlan& plan) const {
    return only_stage ? *only_stage + 1 : std::min(end_stage, static_cast<int>(plan.stages.size()));
  }
};

// The readings of the device's clock in a step's results.
enum StepTime { kStepBegan, kForwardEnded, kStepTimes };

// Runs the stages of a plan on a device.
class Runner {
 public:
  // Where faults, the reference and tests act.
  using StageHook = std::function<void(const Stage&)>;

  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Where a tensor lies in the latest step.
  virtual TensorView view(TensorId id) const = 0;

  // Some elements of a bucket's input or output that its collective moves in the latest step.
  virtual TensorView in_transit(int /*bucket*/, Probe::Extent /*side*/) const { return {}; }

  // Whether a stage that runs alone gives a verdict on its result, and not only digests.
  virtual bool checks_a_lone_stage() const { return false; }

  // On the device: a word for each probe of the latest step, the runner's own, and its StepTimes.
  const std::uint64_t* results() const { return result(0); }
  std::size_t result_words() const { return plan_.probes.size() + own_words_ + kStepTimes; }

  // Until the device has done all that is enqueued.
  void wait() const {
    std::uint64_t word = 0;
    device_.copy(&word, results(), sizeof word);
  }

  Device& device() const { return device_; }
  const Graph& graph() const { return graph_; }
  const StepPlan& plan() const { return plan_; }

 protected:
  // `attempt` is kept up to date with the stage that is being built or enqueued, so that the caller
  // can place an exception. The device and `attempt` outlive the runner.
  Runner(Device& device, Graph graph, StepPlan plan, std::size_t own_words,
         std::optional<StageMarker>& attempt)
      : device_(device),
        attempt_(attempt),
        graph_(std::move(graph)),
        plan_(std::move(plan)),
        own_words_(own_words),
        results_(device.allocate(static_cast<std::int64_t>(result_words()) * 8)) {}

  void begin_step(std::uint32_t step) {
    step_ = step;
    device_.clear(results_.get(), static_cast<std::int64_t>(result_words()) * 8);
    device_.probe({}, {step, 0});
  }

  void attempt(std::optional<StageMarker> stage) { attempt_ = stage; }
  std::uint32_t step() const { return step_; }  // The latest.
  std::uint64_t* result(std::size_t index) const {
    return reinterpret_cast<std::uint64_t*>(results_.get()) + index;
  }
  std::uint64_t* time(StepTime which) const { return result(result_words() - kStepTimes + which); }

 private:
  Device& device_;
  std::optional<StageMarker>& attempt_;
  Graph graph_;
  StepPlan plan_;
  std::size_t own_words_;
  Memory results_;
  std::uint32_t step_ = 0;
};

}  // namespace shakedown
