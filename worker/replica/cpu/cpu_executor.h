#pragma once

#include <algorithm>
#include <vector>

#include "worker/replica/cpu/cpu_engine.h"
#include "worker/replica/device/scratch.h"
#include "worker/replica/ops/host_types.h"

namespace shakedown {

struct SingleThreadTeam {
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
  static constexpr bool kOnGpu = false;

  explicit CpuExecutor(Device& device) : device_(device), scratch_(device) {}

  template <class Work>
  void for_each(Index count, const Work& work) {
    static_assert(std::is_void_v<decltype(work(0))>, "counts would be dropped; call tally");
    for (Index i = 0; i < count; ++i) work(i);
  }

  template <class Work>
  void for_each_row(Index count, const Work& work) {
    for (Index i = 0; i < count; ++i) work(i, SingleThreadTeam{});
  }
  template <class Work>
  void for_each_row(Rows rows, const Work& work) {
    for_each_row(rows.count, work);
  }

  template <class Work>
  void tally_rows(Rows rows, const Work& work) {
    Counts<std::tuple_size_v<decltype(work.totals)>> counts{};
    for (Index i = 0; i < rows.count; ++i) work(i, SingleThreadTeam{}, counts);
    add_to_totals(work, counts);
  }

  template <class Work>
  void tally(Index count, const Work& work) {
    decltype(work(0)) sums{};
    for (Index i = 0; i < count; ++i) {
      const auto counts = work(i);
      for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += counts[k];
    }
    add_to_totals(work, sums);
  }

  template <int W, class Work>
  void sweep(const Channels& channels, const Work& work) {
    visit<W>(channels, work, [](Index /*channel*/, const auto& /*none*/) {});
  }

  template <int W, class Work, class Finish>
  void sweep(const Channels& channels, const Work& work, const Finish& finish) {
    first_.assign(channels.count, 0);
    second_.assign(channels.count, 0);
    visit<W>(channels, work, [&](Index channel, const auto& sums) {
      for (int k = 0; k < W; ++k) {
        first_[channel + k] += sums.first[k];
        second_[channel + k] += sums.second[k];
      }
    });
    for (Index channel = 0; channel < channels.count; ++channel) {
      finish(channel, first_[channel], second_[channel]);
    }
  }

  static void cast_to_fp8(const Fp8Cast& cast) { cast_on_cpu(cast); }
  static std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) { return plan_eigen_gemm(spec); }
  void* scratch(Index bytes) { return scratch_.get(bytes); }
  Memory allocate(Index bytes) { return device_.allocate(bytes); }

 private:
  template <int W, class Work, class Collect>
  static void visit(const Channels& channels, const Work& work, const Collect& collect) {
    Counts<std::tuple_size_v<decltype(work.totals)>> counts{};
    for (Index outer = 0; outer < channels.outer; ++outer) {
      for (Index channel = 0; channel < channels.count; channel += W) {
        const auto constants = work.constants(channel);
        const Index start = (outer * channels.count + channel) * channels.inner;
        for (Index i = 0; i < channels.inner; ++i) {
          const Place at{start + i, channel, outer * channels.inner + i};
          typename Work::Sums sums{};
          work.apply(constants, work.fetch(at), at, sums, counts);
          collect(channel, sums);
        }
      }
    }
    add_to_totals(work, counts);
  }

  template <class Work, class Sums>
  static void add_to_totals(const Work& work, const Sums& sums) {
    for (std::size_t k = 0; k < sums.size(); ++k) {
      if (work.totals[k] != nullptr) *work.totals[k] += sums[k];
    }
  }

  Device& device_;
  Scratch scratch_;
  std::vector<double> first_;
  std::vector<double> second_;
};

}  // namespace shakedown
