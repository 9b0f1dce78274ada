#include "worker/replica/reference/sampled_tensors.h"

#include <algorithm>

namespace shakedown {
namespace {

constexpr Index kPageCost = 1 << 14;
constexpr Index kGatherCost = 1 << 17;  // It waits for a kernel, behind those of other processes.
constexpr Index kMostGathered = 1 << 20;

}  // namespace

void SampledTensors::fetch_page(TensorId tensor, Index page) {
  const TensorView whole = runner_.view(tensor);
  const Index first = page * kPageElements;
  pages_[tensor].resize((whole.elements - 1) / kPageElements + 1);
  pages_[tensor][page] =
      read_values(runner_.device(), {whole.as<std::byte>() + first * size_of(whole.type),
                                     whole.type, std::min(kPageElements, whole.elements - first)});
  charge(kPageCost);
}

const std::vector<double>& SampledTensors::slice(TensorId tensor, const Channels& channels,
                                                 Index which, Index first, Index count) {
  std::vector<double>& values = channels_[{tensor, which, first}];
  const TensorView whole = runner_.view(tensor);
  while (std::ssize(values) < count) {
    const Index done = std::ssize(values);
    if (whole.elements <= kPageElements) {
      values.push_back(at(tensor, channels.element_of(which, first + done)));
      charge(1);
      continue;
    }
    const TensorView part{scratch_.get(kMostGathered * 8), whole.type,
                          std::min(kMostGathered, count - done)};
    runner_.device().engine().gather(whole, channels, which, first + done, part);
    const std::vector<double> more = read_values(runner_.device(), part);
    values.insert(values.end(), more.begin(), more.end());
    charge(kGatherCost);
  }
  return values;
}

}  // namespace shakedown
