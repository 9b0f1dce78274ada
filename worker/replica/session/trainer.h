#pragma once

#include "worker/replica/step/step_runner.h"
#include "worker/replica/step/trial_part.h"

namespace shakedown {

// A replica's part in a trial of a `train` workload.
class Trainer : public TrialPart {
 public:
  // See Runner for `attempt`.
  Trainer(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt);

  void connect(const pb::Connect& request, Rendezvous& rendezvous) override;

 private:
  const Runner& runner() const override { return runner_; }
  pb::Prepared run_alone(const pb::Prepare& request) override;
  void run(const StepInput& input, const Runner::StageHook& after,
           const Runner::StageHook& before) override {
    runner_.run(input, reduction_, after, before);
  }
  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override;
  pb::Comparison compare_element(int probe, Index element) override;
  std::vector<std::string> gaps() const override { return runner_.gaps(); }

  pb::Comparison compare_step(const pb::Prepare& request, TensorView largest_gradients);
  std::uint64_t weights_digest(std::span<const std::uint64_t> results) const;

  StepRunner runner_;
  Reduction reduction_;
};

}  // namespace shakedown
