#pragma once

#include <bit>

#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {

template <class Work>
__global__ void for_each_kernel(Index count, Work work) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < count; i += thread_count()) work(i);
}

// The threads of a warp, or of a whole block. All get the same bits from a sum: a warp's exchanges
// form a butterfly, and each thread adds up the warps' results in one order.
template <int kSize>
struct Team {
  template <class Work>
  __device__ void each(Index count, const Work& work) const {
#pragma unroll 2
    for (Index i = threadIdx.x % kSize; i < count; i += kSize) work(i);
  }
  template <class Term>
  __device__ auto sum(Index count, const Term& term) const {
    return reduce(count, term, decltype(term(0)){0}, [](auto a, auto b) { return a + b; });
  }
  template <class Term>
  __device__ auto max(Index count, const Term& term) const {
    return reduce(count, term, term(0), [](auto a, auto b) { return std::fmax(a, b); });
  }
  template <class Term, class Number, class Combine>
  __device__ Number reduce(Index count, const Term& term, Number result, Combine combine) const {
    each(count, [&](Index i) { result = combine(result, term(i)); });
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      result = combine(result, __shfl_xor_sync(~0U, result, distance));
    if constexpr (kSize > kWarp) {
      // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
      __shared__ std::array<Number, kSize / kWarp> warps;
      __syncthreads();
      if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = result;
      __syncthreads();
      result = warps[0];
      for (int warp = 1; warp < kSize / kWarp; ++warp) result = combine(result, warps[warp]);
    }
    return result;
  }
};

template <int kTeam, class Work>
__global__ void rows_kernel(Index count, const SHAKEDOWN_IN_PLACE Work work) {
  await_earlier_kernels();
  const Index first = thread_index() / kTeam;
  const Index step = thread_count() / kTeam;
  if constexpr (requires { work.totals; }) {
    Counts<std::tuple_size_v<decltype(work.totals)>> counts{};
    for (Index i = first; i < count; i += step) work(i, Team<kTeam>{}, counts);
    add_to_totals(work, counts);
  } else {
    for (Index i = first; i < count; i += step) work(i, Team<kTeam>{});
  }
}

// A kernel that waits for what it has stored needs other warps to run meanwhile.
template <class Work>
constexpr int least_resident() {
  if constexpr (requires { Work::kResident; }) return Work::kResident;
  return 0;
}

// A block has so many turns of neighbouring items.
template <class Work>
__global__ void __launch_bounds__(kThreads, least_resident<Work>())
    tally_kernel(Index count, Index turns, const SHAKEDOWN_IN_PLACE Work work) {
  await_earlier_kernels();
  decltype(work(0)) sums{};
  const Index first = Index{blockIdx.x} * turns * kThreads;
  const Index end = std::min(first + turns * kThreads, count);
  for (Index i = first + threadIdx.x; i < end; i += kThreads) {
    const auto counts = work(i);
    for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += counts[k];
  }
  add_to_totals(work, sums);
}

// Leaves a block's sums for each of its channels in partials[channel][row of blocks].
template <int W, class Sums>
__device__ void store_partials(Sums sums, unsigned across, bool active, double2* partials) {
  // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
  __shared__ std::array<Sums, kThreads> shared;
  for (unsigned half = kThreads / 2; half >= across; half /= 2) {
    shared[threadIdx.x] = sums;
    __syncthreads();
    for (int k = 0; k < W && threadIdx.x < half; ++k) {
      sums.first[k] += shared[threadIdx.x + half].first[k];
      sums.second[k] += shared[threadIdx.x + half].second[k];
    }
    __syncthreads();
  }
  if (threadIdx.x >= across || !active) return;
  for (int k = 0; k < W; ++k)
    partials[k * gridDim.y + blockIdx.y] = {sums.first[k], sums.second[k]};
}

// Into the L2 cache. It keeps the memory busy while a thread computes, and takes no registers.
template <class Tensors>
__device__ void prefetch([[maybe_unused]] const Tensors& tensors, [[maybe_unused]] Index element) {
#ifdef __CUDA_ARCH__
  for (const auto* tensor : tensors) {
    if (tensor != nullptr) asm volatile("prefetch.global.L2 [%0];" ::"l"(tensor + element));
  }
#endif
}

// A block is `across` groups of W channels wide, and a thread keeps to one of them. Sums begin at
// the end, which is the part of a fresh tensor that the L2 cache still holds; the sweep that
// follows them then finds the start there.
template <int W, bool kSums, class Work>
__global__ void __launch_bounds__(kThreads, 2)
    sweep_kernel(Channels channels, unsigned across, const SHAKEDOWN_IN_PLACE Work work,
                 double2* partials) {
  await_earlier_kernels();
  using Fetched = decltype(work.fetch({}));
  // As many turns at once as the registers hold, and so many ahead into the L2 cache.
  constexpr bool kCrowded = W == 1 || sizeof(work.constants(0)) > 64;
  constexpr int kInFlight = !kCrowded ? 4 : sizeof(Fetched) > 48 ? 1 : 2;
  constexpr int kAhead = kCrowded ? 2 : 4;
  const Index channel = (Index{blockIdx.x} * across + threadIdx.x % across) * W;
  const Index values = channel < channels.count ? channels.per_channel() : 0;
  const Index stride = Index{gridDim.y} * (kThreads / across);
  const auto place = [&](Index turn) {
    const Index value = kSums ? values - 1 - turn : turn;
    const bool rows = W > 1 || channels.inner == 1;
    return Place{rows ? value * channels.count + channel : channels.element_of(channel, value),
                 channel, value};
  };
  const auto constants = work.constants(values > 0 ? channel : 0);
  typename Work::Sums sums{};
  Counts<std::tuple_size_v<decltype(work.totals)>> counts{};
#pragma unroll 1
  for (Index turn = (Index{blockIdx.y} * kThreads + threadIdx.x) / across; turn < values;
       turn += kInFlight * stride) {
    std::array<Fetched, kInFlight> fetched{};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (turn + k * stride < values) fetched[k] = work.fetch(place(turn + k * stride));
      if constexpr (W > 1) {
        if (turn + (k + kAhead) * stride < values)
          prefetch(work.reads(), place(turn + (k + kAhead) * stride).element);
      }
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (turn + k * stride < values)
        work.apply(constants, fetched[k], place(turn + k * stride), sums, counts);
    }
  }
  add_to_totals(work, counts);
  if constexpr (kSums) store_partials<W>(sums, across, values > 0, partials + channel * gridDim.y);
}

// One warp for each channel.
template <class Finish>
__global__ void finish_sums_kernel(Index channels, Index rows, const double2* partials,
                                   Finish finish) {
  await_earlier_kernels();
  const Index channel = thread_index() / kWarp;
  if (channel >= channels) return;
  double first = 0;
  double second = 0;
#pragma unroll 8
  for (Index row = threadIdx.x % kWarp; row < rows; row += kWarp) {
    const double2 partial = partials[channel * rows + row];
    first += partial.x;
    second += partial.y;
  }
  first = sum_over_warp(first);
  second = sum_over_warp(second);
  if (threadIdx.x % kWarp == 0) finish(channel, first, second);
}

// See ops/executor.h.
class CudaExecutor {
 public:
  static constexpr bool kOnGpu = true;
  using Half = __half;
  using BFloat16 = __nv_bfloat16;

  explicit CudaExecutor(Gpu& gpu) : gpu_(gpu) {}

  template <class Work>
  void for_each(Index count, const Work& work) {
    launch<for_each_kernel<Work>>(blocks_for(count, blocks(64)), kThreads, gpu_.stream(), count,
                                  work);
  }

  template <class Work>
  void for_each_row(Index count, const Work& work) {
    launch_rows<kWarp>(count, work);
  }
  // With a warp for each long row, the rows in progress would not fit into the caches.
  template <class Work>
  void for_each_row(Rows rows, const Work& work) {
    rows.length >= kThreads ? launch_rows<kThreads / 2>(rows.count, work)
                            : launch_rows<kWarp>(rows.count, work);
  }
  template <class Work>
  void tally_rows(Rows rows, const Work& work) {
    for_each_row(rows, work);
  }

  template <class Work>
  void tally(Index count, const Work& work) {
    // Short blocks keep the memory busiest, but each must add up its totals.
    constexpr Index kMostTurns = std::tuple_size_v < decltype(work.totals) >> 5 ? 16 : 4;
    const Index turns =
        std::clamp<Index>(count / kThreads / wave<tally_kernel<Work>>(), 1, kMostTurns);
    launch<tally_kernel<Work>>(std::max<Index>(divide_up(count, turns * kThreads), 1), kThreads,
                               gpu_.stream(), count, turns, work);
  }

  template <int W, class Work>
  void sweep(const Channels& channels, const Work& work) {
    const auto [grid, across] = shape_sweep(channels, W, wave<sweep_kernel<W, false, Work>>());
    launch<sweep_kernel<W, false, Work>>(grid, kThreads, gpu_.stream(), channels, across, work,
                                         nullptr);
  }

  template <int W, class Work, class Finish>
  void sweep(const Channels& channels, const Work& work, const Finish& finish) {
    const auto [grid, across] = shape_sweep(channels, W, wave<sweep_kernel<W, true, Work>>());
    const Index rows = grid.y;
    auto* partials =
        static_cast<double2*>(gpu_.workspace(channels.count * rows * Index{sizeof(double2)}));
    launch<sweep_kernel<W, true, Work>>(grid, kThreads, gpu_.stream(), channels, across, work,
                                        partials);
    launch<finish_sums_kernel<Finish>>(divide_up(channels.count * kWarp, kThreads), kThreads,
                                       gpu_.stream(), channels.count, rows, partials, finish);
  }

  std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) {
    return spec.groups > 0 ? plan_grouped_gemm(gpu_, spec) : plan_cublas_gemm(gpu_, spec);
  }
  void cast_to_fp8(const Fp8Cast& cast) { launch_fp8_cast(gpu_, cast); }
  void* scratch(Index bytes) { return gpu_.scratch(bytes); }
  Memory allocate(Index bytes) { return gpu_.allocate(bytes); }

 private:
  template <int kTeam, class Work>
  void launch_rows(Index count, const Work& work) {
    constexpr int kBlock = kTeam == kWarp ? kThreads : kTeam;
    const Index grid = std::clamp<Index>(divide_up(count * kTeam, kBlock), 1, blocks(64));
    launch<rows_kernel<kTeam, Work>>(grid, kBlock, gpu_.stream(), count, work);
  }

  // How many of a kernel's blocks the GPU runs at once.
  template <auto kKernel>
  Index wave() const {
    return blocks(facts_of<kKernel>().resident);
  }

  static std::pair<dim3, unsigned> shape_sweep(const Channels& channels, int lanes, Index wave) {
    const unsigned across =
        std::bit_ceil(static_cast<unsigned>(std::min<Index>(channels.adjacent() / lanes, kWarp)));
    const Index columns = divide_up(channels.count / lanes, across);
    const Index rows = std::min(divide_up(channels.per_channel(), Index{4} * kThreads / across),
                                std::max<Index>(wave / columns, 1));
    return {dim3(columns, rows), across};
  }

  Index blocks(Index per_multiprocessor) const {
    return per_multiprocessor * gpu_.multiprocessors();
  }

  Gpu& gpu_;
};

}  // namespace shakedown
