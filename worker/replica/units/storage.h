#pragma once

#include "worker/replica/units/unit_thread.h"

namespace shakedown {

enum class StorageLevel { shared, l1, l2 };

// Writes the words, and reads them back that many times, which is odd so that a bad cell stays in
// the XOR of all.
template <StorageLevel kLevel>
SHAKEDOWN_KERNEL void write_and_read(UnitThread& thread, std::uint64_t* memory, int words,
                                     int times) {
  const auto read = [&](int index) -> std::uint64_t {
#ifdef __CUDA_ARCH__
    const auto* word = reinterpret_cast<const unsigned long long*>(memory + index);
    if constexpr (kLevel == StorageLevel::l1) return __ldca(word);
    if constexpr (kLevel == StorageLevel::l2) return __ldcg(word);
#endif
    return static_cast<const volatile std::uint64_t*>(memory)[index];
  };
  meet_threads();
  for (int index = thread.column(); index < words; index += thread.threads())
    memory[index] = thread.draw();
  for (int time = 0; time < times; ++time) {
    meet_threads();
    for (int index = thread.column(); index < words; index += thread.threads())
      thread.take(read(index));
  }
}

struct SharedUnit {
  static constexpr std::string_view kName = "shared";
  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    write_and_read<StorageLevel::shared>(thread, thread.shared(), thread.shared_words(), 3);
  }
};

struct L1Unit {
  static constexpr std::string_view kName = "l1";
  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    const int words = std::min(24 * thread.threads(), thread.storage_words());
    write_and_read<StorageLevel::l1>(thread, thread.storage(), words, 7);
  }
};

struct L2Unit {
  static constexpr std::string_view kName = "l2";
  static SHAKEDOWN_KERNEL void run(UnitThread& thread) {
    write_and_read<StorageLevel::l2>(thread, thread.storage(), thread.storage_words(), 1);
  }
};

}  // namespace shakedown
