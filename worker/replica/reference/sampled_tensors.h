#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "layers/definitions/formulas.h"
#include "worker/replica/device/scratch.h"
#include "worker/replica/step/step_runner.h"

namespace shakedown {

// The tensors of one stage as doubles on the host, fetched only as far as they are read.
class SampledTensors final : public StageTensors {
 public:
  static constexpr Index kPageElements = 1 << 17;

  // `scratch` and the runner outlive it.
  SampledTensors(const StepRunner& runner, Scratch& scratch) : runner_(runner), scratch_(scratch) {}

  double at(TensorId tensor, Index element) override {
    const Pages& pages = pages_[tensor];
    const Index page = element / kPageElements;
    if (pages.empty() || pages[page].empty()) fetch_page(tensor, page);
    return pages[page][element % kPageElements];
  }

  const std::vector<double>& slice(TensorId tensor, const Channels& channels, Index which,
                                   Index first, Index count) override;

 private:
  using Pages = std::vector<std::vector<double>>;

  void fetch_page(TensorId tensor, Index page);

  const StepRunner& runner_;
  Scratch& scratch_;
  std::map<TensorId, Pages> pages_;
  std::map<std::tuple<TensorId, Index, Index>, std::vector<double>> channels_;
};

}  // namespace shakedown
