#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

constexpr int kTasksPerLaunch = 32;
constexpr int kLoadsInFlight = 8;
constexpr Index kBlockBytes = 16 * kLoadsInFlight * kThreads;

// Each task has a range of the grid's blocks.
struct Batch {
  std::array<ProbeTask, kTasksPerLaunch> tasks;
  std::array<unsigned, kTasksPerLaunch + 1> first_block;
};

// Calls add(index, word) for a block's share of a tensor. The first block has the end, since that
// is the part of a fresh tensor that the L2 cache still holds.
template <class Add>
__device__ void read_share(const ProbeTask& task, Index block, Add add) {
  const Index first = (divide_up(task.bytes, kBlockBytes) - 1 - block) * (kBlockBytes / 8);
  if (first + kBlockBytes / 8 > task.bytes / 8 ||
      reinterpret_cast<std::uintptr_t>(task.data) % 16 != 0) {
    const Index end = std::min(first + kBlockBytes / 8, task.words());
#pragma unroll 4
    for (Index word = first + threadIdx.x; word < end; word += kThreads) add(word, task.word(word));
    return;
  }
  const auto* pairs = static_cast<const ulonglong2*>(task.data) + first / 2 + threadIdx.x;
  std::array<ulonglong2, kLoadsInFlight> loaded{};
  for (int k = 0; k < kLoadsInFlight; ++k) loaded[k] = pairs[k * kThreads];
  for (int k = 0; k < kLoadsInFlight; ++k) {
    add(first + 2 * (k * kThreads + threadIdx.x), loaded[k].x);
    add(first + 2 * (k * kThreads + threadIdx.x) + 1, loaded[k].y);
  }
}

__global__ void probe_kernel(const SHAKEDOWN_IN_PLACE Batch batch, MarkerWrite write) {
  await_earlier_kernels();
  if (thread_index() == 0) *write.marker = write.value;
  int index = 0;
  while (blockIdx.x >= batch.first_block[index + 1]) ++index;
  const ProbeTask task = batch.tasks[index];
  const Index block = blockIdx.x - batch.first_block[index];
  std::uint64_t digest = 0;
  std::uint64_t checksum = 0;
  const auto to_digest = [&](Index word, std::uint64_t value) {
    digest += digest_term(task.first_word + word, value);
  };
  const auto to_checksum = [&](Index word, std::uint64_t value) {
    checksum += ProbeTask::checksum_term(task.first_word + word, value);
  };
  if (task.checksum != nullptr) {
    read_share(task, block, [&](Index word, std::uint64_t value) {
      to_digest(word, value);
      to_checksum(word, value);
    });
    add_from_block(task.checksum, checksum);
  } else if (task.kind == Probe::Kind::digest) {
    read_share(task, block, to_digest);
  } else {
    read_share(task, block, to_checksum);
  }
  add_from_block(task.result, task.kind == Probe::Kind::digest ? digest : checksum);
}

__global__ void marker_kernel(MarkerWrite write) {
  await_earlier_kernels();
  *write.marker = write.value;
}

// Nanoseconds, on a clock that all multiprocessors share and that throttling does not slow.
__device__ std::uint64_t global_time() {
  std::uint64_t time = 0;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
#endif
  return time;
}

__global__ void clock_kernel(std::uint64_t* time, Delay delay) {
  await_earlier_kernels();
  std::uint64_t now = global_time();
  for (const std::uint64_t end = delay.end(*time, now); now < end;) now = global_time();
  *time = now;
}

__global__ void rest_kernel(std::uint64_t* woke, std::uint64_t nanoseconds) {
  await_earlier_kernels();
  const std::uint64_t began = global_time();
  if (*woke != 0 && began - *woke < nanoseconds) return;
  while (*woke != 0 && global_time() - began < nanoseconds) {
  }
  *woke = global_time();
}

}  // namespace

void launch_rest(std::uint64_t* woke, std::uint64_t nanoseconds, cudaStream_t stream) {
  launch<rest_kernel>(1, 1, stream, woke, nanoseconds);
}

void launch_clock(std::uint64_t* time, Delay delay, cudaStream_t stream) {
  launch<clock_kernel>(1, 1, stream, time, delay);
}

void launch_probes(std::span<const ProbeTask> tasks, MarkerWrite write, cudaStream_t stream) {
  if (tasks.empty()) launch<marker_kernel>(1, 1, stream, write);
  while (!tasks.empty()) {
    const std::size_t count = std::min<std::size_t>(tasks.size(), kTasksPerLaunch);
    Batch batch{};
    for (std::size_t i = 0; i < count; ++i) {
      batch.tasks[i] = tasks[i];
      batch.first_block[i + 1] = batch.first_block[i] + divide_up(tasks[i].bytes, kBlockBytes);
    }
    launch<probe_kernel>(batch.first_block[count], kThreads, stream, batch, write);
    tasks = tasks.subspan(count);
  }
}

}  // namespace shakedown
