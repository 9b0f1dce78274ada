#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>

#include "worker/replica/cuda/cublas_gemm.h"
#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"
#include "worker/replica/ops/native_engine.h"

namespace shakedown {
namespace {

template <class Work>
__global__ void for_each_kernel(Index count, Work work) {
  for (Index i = thread_index(); i < count; i += thread_count()) work(i);
}

// The threads of a warp. Their exchanges form a butterfly, so all get the same bits.
struct WarpTeam {
  Index lane;

  template <class Work>
  SHAKEDOWN_KERNEL void each(Index count, const Work& work) const {
    for (Index i = lane; i < count; i += kWarp) work(i);
  }
  template <class Term>
  SHAKEDOWN_KERNEL auto sum(Index count, const Term& term) const {
    return reduce(count, term, decltype(term(0)){0}, Plus{});
  }
  template <class Term>
  SHAKEDOWN_KERNEL auto max(Index count, const Term& term) const {
    return reduce(count, term, term(0), [](auto a, auto b) { return std::fmax(a, b); });
  }
  template <class Term, class Number, class Combine>
  SHAKEDOWN_KERNEL Number reduce(Index count, const Term& term, Number result,
                                 Combine combine) const {
    each(count, [&](Index i) { result = combine(result, term(i)); });
#ifdef __CUDA_ARCH__
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      result = combine(result, __shfl_xor_sync(~0U, result, distance));
#endif
    return result;
  }
};

template <class Work>
__global__ void for_each_row_kernel(Index count, Work work) {
  const WarpTeam team{threadIdx.x % kWarp};
  for (Index i = thread_index() / kWarp; i < count; i += thread_count() / kWarp) work(i, team);
}

template <int K, class Work>
__global__ void tally_kernel(Index count, Work work, std::uint64_t* totals) {
  std::array<std::uint64_t, K> sums{};
  for (Index i = thread_index(); i < count; i += thread_count()) {
    const auto counts = work(i);
    for (int k = 0; k < K; ++k) sums[k] += counts[k];
  }
  for (int k = 0; k < K; ++k) add_from_block(totals + k, sums[k]);
}

template <int W, class Sums>
__device__ void accumulate(Sums& sums, const Sums& more) {
  for (int k = 0; k < W; ++k) {
    sums.first[k] += more.first[k];
    sums.second[k] += more.second[k];
  }
}

// x runs over groups of W channels and y over a channel's values. Each row of blocks leaves one
// partial sum for each channel, in partials[channel][row].
template <int W, class Term>
__global__ void __launch_bounds__(kThreads)
    partial_sums_kernel(Channels channels, Term term, double2* partials) {
  using Sums = decltype(term(0, 0));
  constexpr int kLoadsInFlight = 4;
  const Index channel = thread_index() * W;
  const Index values = channel < channels.count ? channels.per_channel() : 0;
  const Index stride = Index{gridDim.y} * blockDim.y;
  const auto element = [&](Index value) {
    if (W > 1 || channels.inner == 1) return value * channels.count + channel;
    return channels.element_of(channel, value);
  };

  Sums sums{};
  Index value = Index{blockIdx.y} * blockDim.y + threadIdx.y;
  for (; value + (kLoadsInFlight - 1) * stride < values; value += kLoadsInFlight * stride) {
    for (int k = 0; k < kLoadsInFlight; ++k)
      accumulate<W>(sums, term(element(value + k * stride), channel));
  }
  for (; value < values; value += stride) accumulate<W>(sums, term(element(value), channel));

  // NOLINTNEXTLINE(*-member-init): shared memory cannot have an initialiser.
  __shared__ std::array<Sums, kThreads> shared;
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    shared[own] = sums;
    __syncthreads();
    if (threadIdx.y < half) accumulate<W>(sums, shared[own + half * blockDim.x]);
    __syncthreads();
  }
  if (threadIdx.y != 0 || values == 0) return;
  for (int k = 0; k < W; ++k)
    partials[(channel + k) * gridDim.y + blockIdx.y] = {sums.first[k], sums.second[k]};
}

// One warp for each channel.
template <class Finish>
__global__ void finish_sums_kernel(Index channels, Index rows, const double2* partials,
                                   Finish finish) {
  const Index channel = thread_index() / kWarp;
  if (channel >= channels) return;
  double first = 0;
  double second = 0;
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
  using Half = __half;
  using BFloat16 = __nv_bfloat16;

  explicit CudaExecutor(Gpu& gpu) : gpu_(gpu) {}

  template <class Work>
  void for_each(Index count, const Work& work) {
    launch(for_each_kernel<Work>, blocks_for(count, blocks(64)), kThreads, gpu_.stream(), count,
           work);
  }

  template <class Work>
  void for_each_row(Index count, const Work& work) {
    launch(for_each_row_kernel<Work>, blocks_for(count * kWarp, blocks(64)), kThreads,
           gpu_.stream(), count, work);
  }

  template <int K, class Work>
  void tally(Index count, const Work& work, std::uint64_t* totals) {
    launch(tally_kernel<K, Work>, blocks_for(count, blocks(8)), kThreads, gpu_.stream(), count,
           work, totals);
  }

  template <int W, class Term, class Finish>
  void sum_channels(const Channels& channels, const Term& term, const Finish& finish) {
    const auto adjacent = static_cast<unsigned>(std::min<Index>(channels.adjacent() / W, 16));
    const dim3 block(std::bit_ceil(adjacent), kThreads / std::bit_ceil(adjacent));
    const Index columns = std::max<Index>(divide_up(channels.count / W, block.x), 1);
    const Index rows = std::min(divide_up(channels.per_channel(), Index{4} * block.y),
                                std::max<Index>(blocks(4) / columns, 1));
    auto* partials =
        static_cast<double2*>(gpu_.workspace(channels.count * rows * Index{sizeof(double2)}));
    launch(partial_sums_kernel<W, Term>, dim3(columns, rows), block, gpu_.stream(), channels, term,
           partials);
    launch(finish_sums_kernel<Finish>, divide_up(channels.count * kWarp, kThreads), kThreads,
           gpu_.stream(), channels.count, rows, partials, finish);
  }

  std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) { return plan_cublas_gemm(gpu_, spec); }
  void* scratch(Index bytes) { return gpu_.scratch(bytes); }
  Memory allocate(Index bytes) { return gpu_.allocate(bytes); }

 private:
  Index blocks(Index per_multiprocessor) const {
    return per_multiprocessor * gpu_.multiprocessors();
  }

  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(Gpu& gpu) {
  return std::make_unique<NativeEngine<CudaExecutor>>(CudaExecutor(gpu));
}

}  // namespace shakedown
