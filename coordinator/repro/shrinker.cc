#include "coordinator/repro/shrinker.h"

#include <utility>

#include "workloads/graph/packing.h"
#include "workloads/graph/plain.h"

namespace shakedown {
namespace {

bool is_misaligned(const FailingCase& failing, const std::string& layer) {
  const std::optional<Misalignment> first = find_misalignment(build_graph(failing.train));
  return failing.replicas > 1 && first && first->faults && first->layer == layer;
}

}  // namespace

Shrinker::Shrinker(const pb::Train& train, std::uint32_t replicas, std::string layer, bool packing)
    : smallest_{spell_out(train), replicas},
      layer_(std::move(layer)),
      predicting_(packing && is_misaligned(smallest_, layer_)) {}

std::vector<SmallerCase> Shrinker::propose(std::size_t most) {
  taken_ = false;
  if (done_) return {};
  if (predicting_) return {{"what the packing needs", predict()}};
  std::vector<SmallerCase> proposals;
  for_each_reduction(smallest_, layer_, lost_, [&](SmallerCase reduction) {
    proposals.push_back(std::move(reduction));
    return proposals.size() < most;
  });
  return proposals;
}

void Shrinker::record(const SmallerCase& proposal, bool fails_alike) {
  done_ = std::exchange(predicting_, false) && fails_alike;
  if (!fails_alike) {
    lost_.insert(proposal.name);
  } else if (!std::exchange(taken_, true)) {
    smallest_ = proposal.result;
  }
}

// The same search, with the rule for the fault in the place of a trial.
FailingCase Shrinker::predict() const {
  FailingCase best = smallest_;
  for (bool found = true; std::exchange(found, false);) {
    for_each_reduction(FailingCase(best), layer_, {}, [&](SmallerCase reduction) {
      found = is_misaligned(reduction.result, layer_);
      if (found) best = std::move(reduction.result);
      return !found;
    });
  }
  return best;
}

}  // namespace shakedown
