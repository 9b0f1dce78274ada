#pragma once

#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "worker/replica/device/scratch.h"
#include "worker/replica/step/step_runner.h"

namespace shakedown {

// The tensors of one stage as doubles on the host, fetched only as far as they are read.
class SampledTensors {
 public:
  static constexpr Index kPageElements = 1 << 17;

  // `scratch` and the runner outlive it.
  SampledTensors(const StepRunner& runner, Scratch& scratch) : runner_(runner), scratch_(scratch) {}

  double at(TensorId tensor, Index element) {
    const Pages& pages = pages_[tensor];
    const Index page = element / kPageElements;
    if (pages.empty() || pages[page].empty()) fetch_page(tensor, page);
    return pages[page][element % kPageElements];
  }

  // All values of one channel, however they are spread over the tensor. A tensor is always read
  // with the same `channels`.
  const std::vector<double>& channel(TensorId tensor, const Channels& channels, Index which) {
    return slice(tensor, channels, which, 0, channels.per_channel());
  }
  // Some of them, which are always asked for with the same `count`.
  const std::vector<double>& slice(TensorId tensor, const Channels& channels, Index which,
                                   Index first, Index count);

  // What the fetching has cost, in units of about one multiplication.
  Index cost() const { return cost_; }
  void charge(Index multiplications) { cost_ += multiplications; }

 private:
  using Pages = std::vector<std::vector<double>>;

  void fetch_page(TensorId tensor, Index page);

  const StepRunner& runner_;
  Scratch& scratch_;
  std::map<TensorId, Pages> pages_;
  std::map<std::tuple<TensorId, Index, Index>, std::vector<double>> channels_;
  Index cost_ = 0;
};

}  // namespace shakedown
