// The tensor cores' instructions, by precision. The operands are noise, so their layout is of no
// concern. `warp` is mma.sync, which every GPU with tensor cores has. `warpgroup` is Hopper's
// wgmma.
#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

using FourRegisters = std::array<std::uint32_t, 4>;
using WarpgroupSums = std::array<std::uint32_t, 64>;

// clang-format off
#define SHAKEDOWN_FOUR(d, k) "+r"((d)[k]), "+r"((d)[(k) + 1]), "+r"((d)[(k) + 2]), "+r"((d)[(k) + 3])
#define SHAKEDOWN_SIXTEEN(d, k) \
  SHAKEDOWN_FOUR(d, k), SHAKEDOWN_FOUR(d, (k) + 4), SHAKEDOWN_FOUR(d, (k) + 8), SHAKEDOWN_FOUR(d, (k) + 12)

#define SHAKEDOWN_WARP(instruction)                                                                \
  static __device__ void warp(FourRegisters& d, const FourRegisters& a, std::uint64_t b) {         \
    asm("mma.sync.aligned." instruction ";" : SHAKEDOWN_FOUR(d, 0)                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(low_half(b)), "r"(high_half(b)));        \
  }
#define SHAKEDOWN_ALL_OPERANDS " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"

// `b` describes a tile in shared memory. Without `adds`, the sums start again.
#define SHAKEDOWN_WARPGROUP(instruction, options)                                                  \
  static __device__ void warpgroup(WarpgroupSums& d, const FourRegisters& a, std::uint64_t b,      \
                                   bool adds) {                                                    \
    asm volatile(                                                                                  \
        "{ .reg .pred adds; setp.ne.b32 adds, %69, 0; wgmma.mma_async.sync.aligned." instruction   \
        " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"                  \
        " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"         \
        " %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"         \
        " %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63},"        \
        " {%64, %65, %66, %67}, %68, adds" options "; }"                                           \
        : SHAKEDOWN_SIXTEEN(d, 0), SHAKEDOWN_SIXTEEN(d, 16), SHAKEDOWN_SIXTEEN(d, 32),             \
          SHAKEDOWN_SIXTEEN(d, 48)                                                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(static_cast<int>(adds)));        \
  }
// clang-format on

struct TensorFp16 {
  static constexpr std::string_view kName = "tensor-fp16";
  static constexpr int kArchitecture = 75;
  static constexpr NumberFormat kFormat = kFp16;
#if __CUDA_ARCH__ >= 800
  SHAKEDOWN_WARP("m16n8k16.row.col.f32.f16.f16.f32" SHAKEDOWN_ALL_OPERANDS)
#else
  SHAKEDOWN_WARP(
      "m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3}")
#endif
  SHAKEDOWN_WARPGROUP("m64n128k16.f32.f16.f16", ", 1, 1, 0")
};

struct TensorBf16 {
  static constexpr std::string_view kName = "tensor-bf16";
  static constexpr int kArchitecture = 80;
  static constexpr NumberFormat kFormat = kBf16;
  SHAKEDOWN_WARP("m16n8k16.row.col.f32.bf16.bf16.f32" SHAKEDOWN_ALL_OPERANDS)
  SHAKEDOWN_WARPGROUP("m64n128k16.f32.bf16.bf16", ", 1, 1, 0")
};

struct TensorTf32 {
  static constexpr std::string_view kName = "tensor-tf32";
  static constexpr int kArchitecture = 80;
  static constexpr NumberFormat kFormat = kFp32;
  SHAKEDOWN_WARP("m16n8k8.row.col.f32.tf32.tf32.f32" SHAKEDOWN_ALL_OPERANDS)
  SHAKEDOWN_WARPGROUP("m64n128k8.f32.tf32.tf32", ", 1, 1")
};

// The bits of a finite E4M3 number without its highest exponent are a finite E5M2 number too.
struct TensorFp8 {
  static constexpr std::string_view kName = "tensor-fp8";
  static constexpr int kArchitecture = 89;
  static constexpr NumberFormat kFormat{4, 3};
  SHAKEDOWN_WARP("m16n8k32.row.col.f32.e4m3.e5m2.f32" SHAKEDOWN_ALL_OPERANDS)
  SHAKEDOWN_WARPGROUP("m64n128k32.f32.e4m3.e5m2", ", 1, 1")
};

struct TensorInt8 {
  static constexpr std::string_view kName = "tensor-int8";
  static constexpr int kArchitecture = 75;
  static constexpr NumberFormat kFormat{};
#if __CUDA_ARCH__ >= 800
  SHAKEDOWN_WARP("m16n8k32.row.col.s32.s8.s8.s32" SHAKEDOWN_ALL_OPERANDS)
#else
  SHAKEDOWN_WARP("m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%8}, {%0, %1}")
#endif
  SHAKEDOWN_WARPGROUP("m64n128k32.s32.s8.s8", "")
};

#undef SHAKEDOWN_FOUR
#undef SHAKEDOWN_SIXTEEN
#undef SHAKEDOWN_WARP
#undef SHAKEDOWN_ALL_OPERANDS
#undef SHAKEDOWN_WARPGROUP

}  // namespace shakedown
