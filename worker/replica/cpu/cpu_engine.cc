#include "worker/replica/cpu/cpu_engine.h"

#include <algorithm>
#include <vector>

#include "worker/replica/ops/host_types.h"
#include "worker/replica/ops/native_engine.h"
#include "worker/replica/step/scratch.h"

namespace shakedown {
namespace {

struct LoneTeam {
  template <class Work>
  void each(Index count, const Work& work) const {
    for (Index i = 0; i < count; ++i) work(i);
  }
  template <class Term>
  auto sum(Index count, const Term& term) const {
    double total = 0;
    for (Index i = 0; i < count; ++i) total += term(i);
    return static_cast<decltype(term(0))>(total);
  }
  template <class Term>
  auto max(Index count, const Term& term) const {
    auto largest = term(0);
    for (Index i = 1; i < count; ++i) largest = std::max(largest, term(i));
    return largest;
  }
};

// See ops/executor.h.
class CpuExecutor : public HostTypes {
 public:
  explicit CpuExecutor(Device& device) : device_(device), scratch_(device) {}

  template <class Work>
  void for_each(Index count, const Work& work) {
    for (Index i = 0; i < count; ++i) work(i);
  }

  template <class Work>
  void for_each_row(Index count, const Work& work) {
    for (Index i = 0; i < count; ++i) work(i, LoneTeam{});
  }

  template <int K, class Work>
  void tally(Index count, const Work& work, std::uint64_t* totals) {
    for (Index i = 0; i < count; ++i) {
      const auto counts = work(i);
      for (int k = 0; k < K; ++k) totals[k] += counts[k];
    }
  }

  template <int W, class Term, class Finish>
  void sum_channels(const Channels& channels, const Term& term, const Finish& finish) {
    first_.assign(channels.count, 0);
    second_.assign(channels.count, 0);
    for (Index outer = 0; outer < channels.outer; ++outer) {
      for (Index channel = 0; channel < channels.count; channel += W) {
        const Index start = (outer * channels.count + channel) * channels.inner;
        for (Index element = start; element < start + channels.inner; ++element) {
          const auto sums = term(element, channel);
          for (int k = 0; k < W; ++k) {
            first_[channel + k] += sums.first[k];
            second_[channel + k] += sums.second[k];
          }
        }
      }
    }
    for (Index channel = 0; channel < channels.count; ++channel) {
      finish(channel, first_[channel], second_[channel]);
    }
  }

  static std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) { return plan_eigen_gemm(spec); }
  void* scratch(Index bytes) { return scratch_.get(bytes); }
  Memory allocate(Index bytes) { return device_.allocate(bytes); }

 private:
  Device& device_;
  Scratch scratch_;
  std::vector<double> first_;
  std::vector<double> second_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(Device& device) {
  return std::make_unique<NativeEngine<CpuExecutor>>(CpuExecutor(device));
}

}  // namespace shakedown
