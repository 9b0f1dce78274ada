#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// Between integers and the floating-point formats, and among those.
struct ConversionUnit {
  static constexpr std::string_view kName = "conversion";

  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    const ValueMasks masks(kFp32, thread.values());
    for (int turn = 0; turn < UnitThread::turns(24); ++turn) {
      const std::uint64_t noise = thread.draw();
      const auto whole = static_cast<std::int64_t>(noise) >> (turn & 31);
      const auto rounded = static_cast<float>(static_cast<std::int32_t>(whole));
      const auto wide = static_cast<double>(whole);
      const auto any = std::bit_cast<float>(low_half(masks.a(noise)));
      thread.take(wide);
      thread.take(rounded, static_cast<float>(wide));
      thread.take(static_cast<double>(any));
      thread.take(static_cast<std::uint64_t>(static_cast<std::int64_t>(wide / 4096) ^
                                             static_cast<std::int32_t>(rounded / 16)));
      narrow_formats(thread, any, rounded * 0x1p-26F);
    }
  }

  static SHAKEDOWN_KERNEL void narrow_formats([[maybe_unused]] UnitThread& thread,
                                              [[maybe_unused]] float any,
                                              [[maybe_unused]] float moderate) {
#ifdef __CUDA_ARCH__
    std::uint16_t half = 0;
    std::uint32_t back = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(moderate));
    asm("cvt.f32.f16 %0, %1;" : "=r"(back) : "h"(half));
    thread.take(join_halves(half, back));
#endif
#if __CUDA_ARCH__ >= 800
    std::uint32_t pair = 0;
    std::uint32_t tf32 = 0;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(any), "f"(moderate));
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(tf32) : "f"(any));
    thread.take(join_halves(pair, tf32));
#endif
#if __CUDA_ARCH__ >= 890
    std::uint16_t e4m3 = 0;
    std::uint16_t e5m2 = 0;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(e4m3) : "f"(any), "f"(moderate));
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(e5m2) : "f"(moderate), "f"(any));
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(e4m3));
    thread.take(join_halves(pair, std::uint32_t{e4m3} << 16 | e5m2));
#endif
  }
};

}  // namespace shakedown
