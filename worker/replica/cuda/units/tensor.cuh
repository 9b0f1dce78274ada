// The tensor cores. Sums are read in the accumulators' own precision.
#pragma once

#include "worker/replica/cuda/units/tensor_instructions.cuh"

namespace shakedown {

// The compute capability that the code is being compiled for, as in 90.
#ifdef __CUDA_ARCH__
inline constexpr int kCompiledFor = __CUDA_ARCH__ / 10;
#else
inline constexpr int kCompiledFor = 0;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpgroups = true;
#else
inline constexpr bool kHasWarpgroups = false;
#endif

// Sums start again after so many turns, before they grow to round the products away.
inline constexpr int kTurnsOfASum = 4;

template <class Precision>
struct TensorUnit {
  static constexpr std::string_view kName = Precision::kName;
  static constexpr int kArchitecture = Precision::kArchitecture;

  static __device__ __forceinline__ void run(UnitThread& thread) {
    if constexpr (kCompiledFor >= kArchitecture) {
      constexpr NumberFormat kFormat = Precision::kFormat;
      const ValueMasks masks(kFormat, thread.values());
      by_warps(thread, masks, kHasWarpgroups ? kLeastResults : 256);
      if constexpr (kHasWarpgroups) by_warpgroups(thread, masks);
    }
  }

  static __device__ __forceinline__ void renew(FourRegisters& a, std::uint64_t word) {
    a = {a[2], a[3], low_half(word), high_half(word)};
  }

  template <std::size_t kCount>
  static __device__ __forceinline__ std::uint64_t fold(
      const std::array<std::uint32_t, kCount>& sums) {
    std::array<std::uint32_t, 2> halves{};
#pragma unroll
    for (std::size_t k = 0; k < kCount; ++k) halves[k % 2] ^= sums[k];
    return join_halves(halves[0], halves[1]);
  }

  static __device__ __forceinline__ void by_warps(UnitThread& thread, const ValueMasks& masks,
                                                  int turns) {
    std::array<std::uint64_t, 8> b{};
    std::array<FourRegisters, 8> sums{};
    FourRegisters a{};
    for (std::uint64_t& word : b) word = masks.b(thread.draw());
    renew(a, masks.a(thread.draw()));
    for (int turn = 0; turn < turns; ++turn) {
      renew(a, masks.a(thread.draw()));
      if (turn % kTurnsOfASum == 0) sums = {};
      std::uint64_t all = 0;
#pragma unroll
      for (std::size_t k = 0; k < b.size(); ++k) {
        Precision::warp(sums[k], a, b[k]);
        all ^= fold(sums[k]);
      }
      thread.take(all);
    }
  }

  static __device__ __forceinline__ void by_warpgroups(UnitThread& thread,
                                                       const ValueMasks& masks) {
    constexpr int kTileWords = 512;
    constexpr int kTiles = 16;
    __syncthreads();
    for (int index = thread.index(); index < kTiles * kTileWords; index += thread.threads())
      thread.shared()[index] = masks.b(thread.draw());
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    // A tile's address, and the two strides of its blocks of 128 bytes, all in units of 16 bytes.
    const std::uint64_t first_tile =
        (__cvta_generic_to_shared(thread.shared()) & 0x3ffff) >> 4 | 8ULL << 16 | 16ULL << 32;
    WarpgroupSums sums{};
    FourRegisters a{};
    renew(a, masks.a(thread.draw()));
    const auto run_chains = [&]<int kChain>(int turns) {
      for (int turn = 0; turn < turns; ++turn) {
        renew(a, masks.a(thread.draw()));
        pin(a);
        pin(sums);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int link = 0; link < kChain; ++link) {
          const int tile = (turn * kChain + link) % kTiles;
          Precision::warpgroup(sums, a, first_tile + tile * kTileWords / 2,
                               link > 0 || (kChain == 1 && turn % kTurnsOfASum > 0));
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::
                         : "memory");
        pin(sums);
        thread.take(fold(sums));
      }
    };
    // Reading every sum leaves the tensor cores idle most of the time. Chains draw full power.
    run_chains.template operator()<1>(32);
    run_chains.template operator()<8>(128);
  }

  // Keeps the compiler from moving a use of these across the asynchronous instructions.
  template <std::size_t kCount>
  static __device__ __forceinline__ void pin(std::array<std::uint32_t, kCount>& registers) {
#pragma unroll
    for (std::size_t k = 0; k < kCount; ++k) asm volatile("" : "+r"(registers[k])::"memory");
  }
};

struct TensorFp64Unit {
  static constexpr std::string_view kName = "tensor-fp64";
  static constexpr int kArchitecture = 80;

  static __device__ void run(UnitThread& thread) {
    const ValueMasks masks(kFp64, thread.values());
    const auto draw = [&](const ValueMask& mask) {
      return std::bit_cast<double>(mask(thread.draw()));
    };
    std::array<double, 4> b{};
    std::array<double, 2> a = {draw(masks.a)};
    std::array<std::array<double, 4>, 4> sums{};
    for (double& value : b) value = draw(masks.b);
    for (int turn = 0; turn < 64; ++turn) {
      a = {draw(masks.a), a[0]};
      if (turn % kTurnsOfASum == 0) sums = {};
      std::uint64_t all = 0;
#pragma unroll
      for (std::size_t k = 0; k < b.size(); ++k) {
        multiply(sums[k], a, b[k]);
        for (const double sum : sums[k]) all ^= std::bit_cast<std::uint64_t>(sum);
      }
      thread.take(all);
    }
  }

  static __device__ void multiply([[maybe_unused]] std::array<double, 4>& d,
                                  [[maybe_unused]] const std::array<double, 2>& a,
                                  [[maybe_unused]] double b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b));
#elif __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(d[0]), "+d"(d[1])
        : "d"(a[0]), "d"(b));
#endif
  }
};

}  // namespace shakedown
