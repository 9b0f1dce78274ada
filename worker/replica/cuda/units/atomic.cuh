#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

// In shared memory and in L2. Where threads compete for a word only its last value counts, since
// their order is open.
struct AtomicUnit {
  static constexpr std::string_view kName = "atomic";
  static constexpr int kContested = 64;

  static __device__ void run(UnitThread& thread) {
    work_on(thread, reinterpret_cast<unsigned*>(thread.shared()), 12);
    work_on(thread, reinterpret_cast<unsigned*>(thread.storage()), 2);
  }

  static __device__ __forceinline__ void work_on(UnitThread& thread, unsigned* words, int turns) {
    const ValueMasks masks(kFp32, thread.values());
    unsigned* own = words + kContested + thread.column();
    auto* number = reinterpret_cast<float*>(own + thread.threads());
    __syncthreads();
    if (thread.index() < kContested) words[thread.index()] = 0;
    *own = 0;
    *number = 0;
    __syncthreads();
    for (int turn = 0; turn < turns; ++turn) {
      const std::uint64_t noise = thread.draw();
      const unsigned low = low_half(noise);
      const unsigned high = high_half(noise);
      const unsigned before = atomicAdd(own, low);
      thread.take(join_halves(before, atomicCAS(own, before + low, high)));
      const unsigned swapped = atomicXor(own, low);
      thread.take(join_halves(swapped, atomicMax(own, high)));
      thread.take(atomicAdd(number, std::bit_cast<float>(low_half(masks.c(noise)))), 0);
      atomicAdd(words + high % kContested, low);
    }
    __syncthreads();
    thread.take(join_halves(atomicOr(words + thread.index() % kContested, 0), atomicOr(own, 0)));
    thread.take(atomicExch(number, 0), 0);
  }
};

}  // namespace shakedown
